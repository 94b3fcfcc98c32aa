//! Writes each target's seeds to `fuzz/corpus`, where `cargo fuzz` looks.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    for target in braid_fuzz::TARGETS {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target.name);
        fs::create_dir_all(&directory)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(directory.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
