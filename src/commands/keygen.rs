//! `braid keygen`

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::bail;
use braid_config::keys::PrivateKey;

use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the private key
    file: PathBuf,
}

pub fn run(Args { file }: &Args) -> anyhow::Result<()> {
    let key = PrivateKey::generate();
    match braid_config::keys::write_key_file(&key, file) {
        Ok(()) => print_line(key.public()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and is left as it is; choose another name, or remove it first", file.display())
        }
        Err(error) => bail!("cannot write {}: {error}", file.display()),
    }
}
