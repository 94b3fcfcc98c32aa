//! The paths of a node's Unix sockets.

use std::env;
use std::path::{Path, PathBuf};

use braid_syntax::{ConfigError, SourceFile};
use nix::unistd::geteuid;

use crate::schema::{Node, NodeTableOnly};

/// The paths of a node's sockets. Relative paths start at the configuration file's directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SocketPaths {
    /// The socket for `status` and `reload`.
    pub control: PathBuf,
    /// The socket for `publish` and `fetch`.
    pub transfer: PathBuf,
}

impl SocketPaths {
    pub(crate) fn from_table(table: &Node) -> Self {
        let build_path = |directory_name| build_default_path(directory_name, &table.name.0);
        Self {
            control: table.control_socket.clone().unwrap_or_else(|| build_path("braid")),
            // A separate directory, because other users need access to it.
            transfer: table.transfer_socket.clone().unwrap_or_else(|| build_path("braid-transfer")),
        }
    }
}

/// Reads only the socket paths from `config_file`, whose other tables may be invalid, as during an edit.
pub fn load_socket_paths(config_file: &Path) -> Result<SocketPaths, ConfigError> {
    Ok(SocketPaths::from_table(&SourceFile::read(config_file)?.parse::<NodeTableOnly>()?.node))
}

fn build_default_path(directory_name: &str, node_name: &str) -> PathBuf {
    let directory = match env::var_os("XDG_RUNTIME_DIR") {
        _ if geteuid().is_root() => Path::new("/run").join(directory_name),
        Some(runtime_directory) => Path::new(&runtime_directory).join(directory_name),
        None => env::temp_dir().join(format!("{directory_name}-{}", geteuid())),
    };
    directory.join(format!("{node_name}.sock"))
}
