//! The error type of host checks.

/// A problem with the host that affects a node, and a hint for fixing it. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[error("{}; {}", self.cause, self.hint)]
pub struct HostDiagnostic {
    pub cause: String,
    pub hint: String,
}

impl HostDiagnostic {
    pub fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: hint.into() }
    }
}
