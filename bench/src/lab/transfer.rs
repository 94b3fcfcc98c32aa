//! A kernel TCP connection that carries pseudo-random data, hashed at both ends.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use rand::{Rng, SeedableRng};

use super::host::Host;

/// A transfer that makes no progress for this long has failed.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A transfer stops by itself after this long.
const MAX_DURATION: Duration = Duration::from_secs(300);
const BLOCK_LEN: usize = 1 << 16;

#[derive(Debug, Default)]
struct Progress {
    received: AtomicU64,
    stop: AtomicBool,
}

/// A transfer that runs until [`Transfer::finish`] is called.
#[derive(Debug)]
pub struct Transfer {
    progress: Arc<Progress>,
    threads: [JoinHandle<io::Result<blake3::Hash>>; 2],
}

impl Transfer {
    /// Starts sending from the host `from` to `address` on the host `to`. `congestion` names the kernel's
    /// congestion controller.
    pub fn start(from: &Host, to: &Host, address: &str, congestion: Option<&str>) -> anyhow::Result<Self> {
        let listener = to.enter(|| Ok(TcpListener::bind((address, 0))?))?;
        let sender = from.enter(|| {
            TcpStream::connect_timeout(&listener.local_addr()?, STALL_TIMEOUT).context("cannot connect")
        })?;
        let (receiver, _) = listener.accept()?;
        if let Some(name) = congestion {
            setsockopt(&sender, sockopt::TcpCongestion, &OsString::from(name))?;
        }
        Self::from_streams(sender, receiver)
    }

    /// Starts sending over an established connection.
    pub fn from_streams(sender: TcpStream, receiver: TcpStream) -> anyhow::Result<Self> {
        sender.set_write_timeout(Some(STALL_TIMEOUT))?;
        receiver.set_read_timeout(Some(STALL_TIMEOUT))?;
        let progress = Arc::new(Progress::default());
        let (sending, receiving) = (progress.clone(), progress.clone());
        let threads = [
            thread::spawn(move || send_data(sender, &sending)),
            thread::spawn(move || receive_data(receiver, &receiving)),
        ];
        Ok(Self { progress, threads })
    }

    /// Bytes received so far.
    pub fn received_bytes(&self) -> u64 {
        self.progress.received.load(Relaxed)
    }

    /// Waits until `bytes` more bytes have been received.
    pub fn wait_for_bytes(&self, bytes: u64) -> anyhow::Result<()> {
        let target = self.received_bytes() + bytes;
        while self.received_bytes() < target {
            ensure!(!self.threads.iter().any(JoinHandle::is_finished), "the transfer has stalled or failed");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Stops sending, checks that the receiver got exactly what was sent, and returns its size and hash.
    pub fn finish(self) -> anyhow::Result<(u64, blake3::Hash)> {
        self.progress.stop.store(true, Relaxed);
        let [sent, received] = self.threads.map(|thread_handle| {
            anyhow::Ok(thread_handle.join().map_err(|_| anyhow!("a thread panicked"))??)
        });
        let (sent, received) = (sent?, received?);
        ensure!(sent == received, "the hashes differ: sent {sent}, received {received}");
        Ok((self.progress.received.load(Relaxed), received))
    }
}

fn send_data(mut stream: TcpStream, progress: &Progress) -> io::Result<blake3::Hash> {
    let (mut rng, mut hasher, started_at) =
        (rand_pcg::Pcg64Mcg::seed_from_u64(0), blake3::Hasher::new(), Instant::now());
    let mut block = vec![0; BLOCK_LEN];
    while !progress.stop.load(Relaxed) && started_at.elapsed() < MAX_DURATION {
        rng.fill_bytes(&mut block);
        hasher.update(&block);
        stream.write_all(&block)?;
    }
    Ok(hasher.finalize())
}

fn receive_data(mut stream: TcpStream, progress: &Progress) -> io::Result<blake3::Hash> {
    let (mut hasher, mut block) = (blake3::Hasher::new(), vec![0; BLOCK_LEN]);
    while let len @ 1.. = stream.read(&mut block)? {
        hasher.update(&block[..len]);
        progress.received.fetch_add(len as u64, Relaxed);
    }
    Ok(hasher.finalize())
}
