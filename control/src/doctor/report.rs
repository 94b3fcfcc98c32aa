//! The findings, and their text form.

use std::fmt;

use crate::machine::HostDiagnostic;

#[derive(Debug)]
pub(super) enum Finding {
    Ok(String),
    /// The node runs, but with degraded performance or safety.
    Warning(HostDiagnostic),
    /// The node does not start.
    Error(HostDiagnostic),
}

impl Finding {
    /// Splits the error that a start would fail with. Its hint follows a semicolon.
    pub fn from_error(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let (cause, remedy) = message.split_once("; ").unwrap_or((&message, "correct the node's file"));
        Self::Error(HostDiagnostic::new(cause, remedy))
    }
}

impl From<Result<String, HostDiagnostic>> for Finding {
    fn from(result: Result<String, HostDiagnostic>) -> Self {
        result.map_or_else(Self::Error, Self::Ok)
    }
}

/// Findings, each about a port or a resource.
#[derive(Debug, Default)]
pub struct Report(Vec<(String, Finding)>);

impl Report {
    pub(super) fn add_findings(&mut self, subject: &str, findings: impl IntoIterator<Item = Finding>) {
        self.0.extend(findings.into_iter().map(|finding| (subject.into(), finding)));
    }

    /// Whether anything would keep the node from starting.
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|(_, finding)| matches!(finding, Finding::Error(_)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|(subject, _)| subject.len()).max().unwrap_or(0);
        for (subject, finding) in &self.0 {
            let (verdict, text, remedy) = match finding {
                Finding::Ok(text) => ("ok", text, None),
                Finding::Warning(HostDiagnostic { cause, hint: remedy }) => ("warning", cause, Some(remedy)),
                Finding::Error(HostDiagnostic { cause, hint: remedy }) => ("FAULT", cause, Some(remedy)),
            };
            writeln!(f, "{verdict:7}  {subject:width$}  {text}")?;
            if let Some(remedy) = remedy {
                writeln!(f, "{:7}  {:width$}  remedy: {remedy}", "", "")?;
            }
        }
        Ok(())
    }
}
