//! Loads a key file that the configuration references.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use braid_syntax::ConfigDiagnostic;
use toml::Spanned;

use crate::keys::{KeyError, PrivateKey, read_key_file};

pub(crate) fn load_key(
    path: &Spanned<PathBuf>,
    base_directory: &Path,
) -> Result<PrivateKey, ConfigDiagnostic> {
    let file = base_directory.join(path.get_ref());
    read_key_file(&file).map_err(|error| {
        let hint = match &error {
            KeyError::InsecurePermissions(_) => "make it private with `chmod 600`",
            KeyError::Io(error) if error.kind() == ErrorKind::PermissionDenied => "run braid as its owner",
            _ => "create one with `braid keygen FILE`",
        };
        ConfigDiagnostic::new(
            path.span(),
            format!("cannot use the key file {}: {error}", file.display()),
            hint,
        )
    })
}
