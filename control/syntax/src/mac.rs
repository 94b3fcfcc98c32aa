//! Ethernet addresses in text form.

use std::fmt;

use crate::value::Value;

/// An Ethernet address. Parses from 12 hex digits, optionally separated by `:`, `-` or `.`.
#[derive(Debug, Clone, Copy)]
pub struct MacAddress(pub [u8; 6]);

impl Value for MacAddress {
    const DESCRIPTION: &str = "an Ethernet address";

    fn format_hint() -> String {
        "write it like 02:00:00:00:00:02".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let digits = text.replace([':', '-', '.'], "");
        let is_valid = digits.len() == 12 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let number = u64::from_str_radix(&digits, 16).ok().filter(|_| is_valid)?;
        number.to_be_bytes().last_chunk().copied().map(Self)
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}
