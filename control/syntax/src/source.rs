//! Reads an input file, and renders diagnostics against its text.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;

use crate::diagnostic::ConfigDiagnostic;

/// The size limit of an input file, in bytes. A configuration with 10,000 peers is about 2 MB.
const MAX_FILE_LEN: u64 = 16 << 20;

/// An unreadable or invalid input file. Displays as a complete message that starts with `error:`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// The name and contents of an input file.
#[derive(Debug)]
pub struct SourceFile {
    name: String,
    text: String,
}

impl SourceFile {
    /// Wraps in-memory `text`, which diagnostics attribute to `name`.
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Reads the UTF-8 file at `path`.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let read_error = |reason: &dyn Display| ConfigError(format!("error: cannot read {name}: {reason}"));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes))
            .map_err(|error| read_error(&error))?;
        if bytes.len() as u64 > MAX_FILE_LEN {
            return Err(read_error(&format_args!(
                "it is larger than the limit of {} MB",
                MAX_FILE_LEN >> 20
            )));
        }
        let text =
            String::from_utf8(bytes).map_err(|_| read_error(&"it is not UTF-8; save the file as UTF-8"))?;
        Ok(Self { name, text })
    }

    /// The file's contents.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Converts a 1-based `line` and `column` to a byte offset.
    pub fn compute_offset(&self, line: usize, column: usize) -> usize {
        let line_start: usize =
            self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let preceding_chars = self.text[line_start..].chars().take(column.saturating_sub(1));
        line_start + preceding_chars.map(char::len_utf8).sum::<usize>()
    }

    /// Deserializes the contents as TOML.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| self.render_diagnostic(error.into()))
    }

    /// Renders `diagnostic` with the source lines that its span covers.
    pub fn render_diagnostic(&self, diagnostic: ConfigDiagnostic) -> ConfigError {
        let ConfigDiagnostic { span, message, hint } = diagnostic;
        let snippet =
            Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        let help = (!hint.is_empty()).then(|| Level::HELP.message(&hint));
        ConfigError(
            Renderer::plain().render(&[Level::ERROR.primary_title(&message).element(snippet).elements(help)]),
        )
    }
}
