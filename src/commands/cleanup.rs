//! `braid cleanup`

use std::path::Path;

use crate::output::print_line;

pub fn run(file: &Path) -> anyhow::Result<()> {
    match braid_control::host::clean_up(file)?.join(", ").as_str() {
        "" => print_line("no interface is isolated"),
        interfaces => print_line(format_args!("the kernel may forward from {interfaces} again")),
    }
}
