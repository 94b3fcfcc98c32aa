//! Reads sysfs attributes, symbolic links and directories.

use std::fs;
use std::path::Path;
use std::str::FromStr;

pub(super) fn read_attribute<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The last component of the target of the symbolic link at `path`.
pub(super) fn read_link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.into())
}

/// The sorted entry names of `directory`, which are none if it does not exist.
pub fn list_directory(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
