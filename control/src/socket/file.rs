//! A listening socket's entry in the file system.

use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::bail;
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;

/// Removes a socket file when it is dropped.
#[derive(Debug)]
pub(crate) struct SocketFileGuard(PathBuf);

impl SocketFileGuard {
    /// Binds a socket that only its owner can use, and creates its directory with `directory_mode` if
    /// necessary. `config_key` is the key that sets `path`, for error messages.
    pub fn bind(path: &Path, config_key: &str, directory_mode: u32) -> anyhow::Result<(UnixListener, Self)> {
        let directory = braid_config::get_base_directory(path);
        fs::DirBuilder::new().recursive(true).mode(directory_mode).create(directory)?;
        if path.starts_with(env::temp_dir())
            && ![0, geteuid().as_raw()].contains(&directory.metadata()?.uid())
        {
            bail!("its directory is another user's; set `{config_key}`");
        }
        match path.symlink_metadata() {
            Ok(metadata) if !metadata.file_type().is_socket() => {
                bail!("another file has that name; set `{config_key}`")
            }
            Ok(_) if UnixStream::connect(path).is_ok() => bail!("this node is already running"),
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        let previous_umask = umask(Mode::from_bits_truncate(0o177));
        let listener = UnixListener::bind(path);
        umask(previous_umask);
        Ok((listener?, Self(path.into())))
    }
}

impl Drop for SocketFileGuard {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
