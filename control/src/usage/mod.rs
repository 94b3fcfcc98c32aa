//! What each capped path has used in its billing period, kept in the node's state file.
//!
//! A count survives crashes, wrong clocks and renames. If the file is damaged, the counts are
//! unknown until a reset day or `braid set-usage`, and only the bytes since the damage are counted.

mod counter;
mod file;
mod state;
mod store;

use std::fmt::Display;
use std::path::Path;

pub(crate) use self::store::UsageStore;
use crate::machine::HostDiagnostic;
use braid_config::Config;

/// What a start would report about the state file of `config`, which was loaded from `config_file`.
/// This writes nothing.
pub(crate) fn diagnose_state_file(config_file: &Path, config: &Config) -> Option<HostDiagnostic> {
    UsageStore::open(braid_config::get_base_directory(config_file).join(&config.startup.state_file), config)
        .diagnose_damage()
}

/// As one line with cause and remedy, the damage to the state file of `config`, if there is any.
pub fn check_state_file(config_file: &Path, config: &Config) -> Option<impl Display + use<>> {
    diagnose_state_file(config_file, config)
}
