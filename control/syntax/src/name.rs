//! Validated names.

use std::fmt;
use std::ops::Deref;

use crate::value::Value;

/// The name of a node, port, peer or path. It is safe in a file name, a log and a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    /// The maximum length, in bytes.
    pub const MAX_LEN: usize = 48;

    /// Returns `None` unless `text` is 1 to 48 ASCII letters, digits, `-`, `_` or `.`, with no leading dot.
    pub fn new(text: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_valid = (1..=Self::MAX_LEN).contains(&text.len())
            && text.bytes().all(is_allowed)
            && !text.starts_with('.');
        is_valid.then(|| Self(text.into()))
    }
}

impl Value for Name {
    const DESCRIPTION: &str = "a name";

    fn format_hint() -> String {
        format!("use 1 to {} letters, digits, `-`, `_` or `.`", Self::MAX_LEN)
    }

    fn parse(text: &str) -> Option<Self> {
        Self::new(text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
