//! A temporary directory for a target's input files, with fixed keys for the node and its peer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use base64::prelude::*;
use braid_config::Config;
use braid_config::keys::PrivateKey;
use tempfile::TempDir;

#[derive(Debug)]
pub(crate) struct FixtureDirectory(TempDir);

impl FixtureDirectory {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().expect("the temporary directory can be created"));
        for (name, byte) in [("node.key", 1), ("peer.key", 2)] {
            let file = scratch.write_file(name, BASE64_STANDARD.encode([byte; 32]));
            fs::set_permissions(file, fs::Permissions::from_mode(0o600)).expect("this process owns the file");
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).expect("the directory is writable");
        self.path(name)
    }

    pub fn read_key(&self, name: &str) -> PrivateKey {
        braid_config::keys::read_key_file(&self.path(name)).expect("the key has been written")
    }

    pub fn load_config(&self, text: &str) -> Config {
        Config::load(&self.write_file("node.toml", text)).unwrap_or_else(|error| panic!("{error}"))
    }
}
