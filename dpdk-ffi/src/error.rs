//! Errors, and DPDK's log, which usually holds their real cause.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use dpdk_sys as sys;

/// The first error that DPDK logged during the current call. Later messages only repeat it.
static LOGGED_ERROR: Mutex<Option<String>> = Mutex::new(None);

/// A DPDK call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    /// The error number.
    pub errno: i32,
    cause: String,
}

impl Error {
    pub(crate) fn new(errno: i32) -> Self {
        // SAFETY: rte_strerror returns a C string that stays valid until this thread's next call.
        let text = || unsafe { CStr::from_ptr(sys::rte_strerror(errno)) }.to_string_lossy().into_owned();
        Self { errno, cause: take_logged_error().unwrap_or_else(text) }
    }

    /// The error in this thread's `rte_errno`.
    pub(crate) fn last() -> Self {
        // SAFETY: reads a thread-local integer.
        Self::new(unsafe { sys::shim_errno() })
    }
}

/// Runs a call that returns a negative errno on failure.
pub(crate) fn check_errno(call: impl FnOnce() -> c_int) -> Result<c_int, Error> {
    take_logged_error();
    match call() {
        result @ 0.. => Ok(result),
        errno => Err(Error::new(-errno)),
    }
}

pub(crate) fn take_logged_error() -> Option<String> {
    LOGGED_ERROR.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// Sends DPDK's log to the `log` crate, at debug level.
pub(crate) fn redirect_log() -> Result<(), Error> {
    unsafe extern "C" fn write_log(text: *const c_char, length: usize, is_error: bool) {
        // SAFETY: stdio passes `length` readable bytes.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) });
        log::debug!(target: "dpdk", "{}", text.trim());
        if is_error {
            LOGGED_ERROR
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .get_or_insert_with(|| text.trim().into());
        }
    }
    // SAFETY: `write_log` may be called from any thread at any time.
    check_errno(|| unsafe { sys::shim_set_log_sink(Some(write_log)) }).map(drop)
}
