//! Arguments and value parsers that several commands share.

use std::path::PathBuf;

use braid_config::DEFAULT_CONFIG_PATH;
use braid_syntax::Value;

#[derive(clap::Args)]
pub struct ConfigFileArg {
    /// The node's configuration
    #[arg(default_value = DEFAULT_CONFIG_PATH)]
    pub file: PathBuf,
}

/// Parses `text` with the syntax and the error hint of a value in a configuration file.
pub fn parse_value<T: Value>(text: &str) -> Result<T, String> {
    T::parse(text.trim()).ok_or_else(|| format!("{text:?} is not {}; {}", T::DESCRIPTION, T::format_hint()))
}
