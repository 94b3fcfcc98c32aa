//! DPDK's environment abstraction layer.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;

use dpdk_sys as sys;

use crate::error::{self, Error};

/// Proof that DPDK has started.
#[derive(Debug, Clone, Copy)]
pub struct Eal(());

impl Eal {
    /// Starts DPDK, which succeeds once per process. It pins the calling thread to the main lcore, so save the
    /// affinity mask first.
    pub fn init(arguments: &[String]) -> Result<Self, Error> {
        error::redirect_log()?;
        // EAL keeps pointers into its arguments, so they are leaked.
        let argv = arguments.iter().map(|argument| Ok(to_c_string(argument)?.into_raw()));
        let argv = argv.collect::<Result<Vec<_>, Error>>()?.leak();
        // SAFETY: argv holds that many C strings, which are writable and never freed. A second call fails.
        match unsafe { sys::rte_eal_init(argv.len() as i32, argv.as_mut_ptr()) } {
            0.. => Ok(Self(())),
            _ => Err(Error::last()),
        }
    }

    /// The name and version of the DPDK library in use.
    pub fn version(self) -> String {
        // SAFETY: rte_version returns a static C string.
        unsafe { CStr::from_ptr(sys::rte_version()) }.to_string_lossy().into_owned()
    }

    /// Gives this thread a cache in every pool. Pin the thread first.
    pub fn register_thread(self) -> Result<Lcore, Error> {
        // SAFETY: EAL has started.
        match unsafe { sys::rte_thread_register() } {
            0 => Ok(Lcore(PhantomData)),
            _ => Err(Error::last()),
        }
    }
}

/// A thread's registration with DPDK.
#[derive(Debug)]
pub struct Lcore(PhantomData<*const ()>);

impl Drop for Lcore {
    fn drop(&mut self) {
        // SAFETY: `Lcore` is not `Send`, so this is the thread that registered.
        unsafe { sys::rte_thread_unregister() }
    }
}

pub(crate) fn to_c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::new(libc::EINVAL))
}
