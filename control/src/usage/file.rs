//! Reads and atomically replaces the state file. A file that cannot be loaded is never overwritten.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::state::State;

/// Loads `file`. One that does not exist is empty.
pub(super) fn read_state(file: &Path) -> io::Result<State> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(State::default()),
        text => Ok(serde_json::from_str(text?.trim_start_matches('\u{feff}'))?),
    }
}

/// The first unused name of `FILE.damaged`, `FILE.damaged.1` and so on.
pub(super) fn find_backup_path(file: &Path) -> PathBuf {
    let first = file.with_added_extension("damaged");
    let (mut backup, mut number) = (first.clone(), 0);
    while backup.symlink_metadata().is_ok() {
        number += 1;
        backup = first.with_added_extension(number.to_string());
    }
    backup
}

/// Replaces `file` with `state`. If `file` is damaged, it moves to [`find_backup_path`].
pub(super) fn write_state(file: &Path, state: &State) -> io::Result<()> {
    let (directory, temporary) = (braid_config::get_base_directory(file), file.with_added_extension("new"));
    fs::create_dir_all(directory)?;
    let mut output = File::create(&temporary)?;
    output.write_all(&serde_json::to_vec_pretty(state)?)?;
    output.sync_all()?;
    if file.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    } else if read_state(file).is_ok() {
        fs::rename(temporary, file)?;
    } else {
        // A crash between two plain renames would leave no `file`, which would read as no usage.
        let backup = find_backup_path(file);
        fs::rename(temporary, &backup)?;
        renameat2(AT_FDCWD, &backup, AT_FDCWD, file, RenameFlags::RENAME_EXCHANGE)
            .inspect_err(|_| drop(fs::remove_file(&backup)))?;
    }
    File::open(directory)?.sync_all()
}
