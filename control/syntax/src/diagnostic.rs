//! An error at a span of an input file, with a hint on how to fix it.

use std::ops::Range;

use toml::Spanned;

/// An error at a byte range of an input file.
#[derive(Debug)]
pub struct ConfigDiagnostic {
    pub(crate) span: Range<usize>,
    pub(crate) message: String,
    pub(crate) hint: String,
}

impl ConfigDiagnostic {
    /// Creates a diagnostic for the bytes at `span`. An empty `hint` is not displayed.
    pub fn new(span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { span, message: message.into(), hint: hint.into() }
    }
}

impl From<toml::de::Error> for ConfigDiagnostic {
    fn from(error: toml::de::Error) -> Self {
        let (span, message) = (error.span().unwrap_or(0..0), error.message());
        if let Some(rest) = message.strip_prefix("unknown field `")
            && let Some((unknown_key, expected)) = rest.split_once("`, ")
        {
            let valid_keys = expected.split('`').skip(1).step_by(2);
            let hint = format!(
                "did you mean `{}`?",
                find_closest_match(unknown_key, valid_keys).unwrap_or_default()
            );
            return Self::new(span, format!("unknown key `{unknown_key}`"), hint);
        }
        if let Some(key) = message.strip_prefix("missing field ") {
            return Self::new(span, format!("the key {key} is missing"), "add it to this table");
        }
        // This crate's deserializers put the hint on the second line of the message.
        let (message, hint) = message.split_once('\n').unwrap_or((message, ""));
        Self::new(span, message, hint)
    }
}

/// Returns a diagnostic at the span of `value` unless `condition` is true.
pub fn require<T>(
    condition: bool,
    value: &Spanned<T>,
    message: impl Into<String>,
    hint: impl Into<String>,
) -> Result<(), ConfigDiagnostic> {
    if condition { Ok(()) } else { Err(ConfigDiagnostic::new(value.span(), message, hint)) }
}

/// Finds the candidate with the highest case-insensitive Jaro-Winkler similarity to `input`.
pub fn find_closest_match<'a>(input: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let input = input.to_lowercase();
    candidates.max_by_key(|candidate| (strsim::jaro_winkler(&input, &candidate.to_lowercase()) * 1e6) as u32)
}
