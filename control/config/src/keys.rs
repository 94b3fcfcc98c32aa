//! Key files: one line of base64, accessible only to its owner.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use braid_transport::MalformedKey;
pub use braid_transport::{PresharedKey, PrivateKey, PublicKey};
use zeroize::Zeroizing;

const MAX_FILE_LEN: u64 = 1024;

/// An error in loading a key file.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file's mode grants access to its group or to other users.
    #[error("other users have access to it (mode {0:o})")]
    InsecurePermissions(u32),
    /// The file does not contain a base64 key.
    #[error(transparent)]
    Malformed(#[from] MalformedKey),
}

/// Reads a key from a file that only its owner can access.
pub fn read_key_file(path: &Path) -> Result<PrivateKey, KeyError> {
    let file = File::open(path)?;
    let mode = file.metadata()?.permissions().mode() & 0o777;
    let mut text = Zeroizing::new(Vec::with_capacity(MAX_FILE_LEN as usize));
    file.take(MAX_FILE_LEN).read_to_end(&mut text)?;
    let key = str::from_utf8(&text).map_err(|_| MalformedKey)?.parse()?;
    if mode & 0o077 == 0 { Ok(key) } else { Err(KeyError::InsecurePermissions(mode)) }
}

/// Writes `key` to a new file that only its owner can access.
pub fn write_key_file(key: &PrivateKey, path: &Path) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{}", *key.to_base64())
        .and_then(|()| file.sync_all())
        .inspect_err(|_| drop(std::fs::remove_file(path)))
}
