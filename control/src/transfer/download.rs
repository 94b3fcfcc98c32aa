//! The part of a fetch that runs on its client's thread: it finds the publishers, and verifies and writes pieces.
//!
//! The partial file is the only persistent state. A resumed fetch hashes its pieces again.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use blake3::hazmat::ChainingValue;
use braid_transport::fetch::PIECE_LEN;
use crossbeam::channel::{Receiver, Sender, unbounded};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};

use super::pieces::{MAX_FILE_SIZE, PieceLayout, compute_root_hash};
use super::shared::Transfers;
use super::socket::{EventWriter, SourceProgress};
use super::subscriber::{Command, FetchAction, FetchEvent};
use crate::manager::{ContentId, PublisherOffer, SubscribeResult};

/// Pieces that are requested but not yet written. That is 64 MB, which sustains 5 Gbit/s at an RTT of 100 ms.
const MAX_PENDING_PIECES: usize = 256;
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
const SUBSCRIBE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Pieces between two requests to the kernel to write back and evict the file's pages. Writeback then keeps
/// pace with the fetch, and a large file does not fill the page cache.
const WRITEBACK_INTERVAL_PIECES: u32 = 64;
const WRITE_ERROR: &str = "cannot write the output file; free disk space and fetch again to resume";
/// The longest wait for an event before progress is reported, which also detects a disconnected client.
const EVENT_TIMEOUT: Duration = Duration::from_millis(100);

/// Fetches the publication `name` into `file`, keeping the valid pieces that it already has.
pub(super) fn fetch_file(
    transfers: &Transfers,
    commands: &Sender<Command>,
    name: &str,
    file: &File,
    writer: &mut EventWriter,
) -> anyhow::Result<(ContentId, Vec<SourceProgress>)> {
    let (content, offers) = find_publishers(transfers, name)?;
    ensure!(content.size <= MAX_FILE_SIZE, "the file is larger than {} GiB", MAX_FILE_SIZE >> 30);
    let existing_size = file.metadata()?.len();
    preallocate_file(file, content.size)?;
    let layout = PieceLayout::new(content.size);
    let mut download = Download::start(commands, content, offers, writer);

    let hash_list = download.fetch_hash_list()?;
    let missing_pieces = download.find_missing_pieces(file, existing_size, &hash_list)?;
    download.fetch_pieces(missing_pieces, |piece, bytes| {
        let is_valid = layout.hash_piece(piece, bytes) == hash_list[piece as usize];
        if is_valid {
            file.write_all_at(bytes, layout.get_byte_range(piece).start).context(WRITE_ERROR)?;
        }
        if piece.is_multiple_of(WRITEBACK_INTERVAL_PIECES) {
            // The call is advisory, so a failure is harmless.
            let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        }
        Ok(is_valid)
    })?;
    file.set_len(content.size).and_then(|()| file.sync_all()).context(WRITE_ERROR)?;
    Ok((content, std::mem::take(&mut download.sources)))
}

fn find_publishers(transfers: &Transfers, name: &str) -> anyhow::Result<(ContentId, Vec<PublisherOffer>)> {
    let start_time = Instant::now();
    while start_time.elapsed() < SUBSCRIBE_TIMEOUT {
        let (results, mut offers) = (transfers.subscribe(name), BTreeMap::new());
        let deadline = Instant::now() + SUBSCRIBE_RETRY_INTERVAL;
        while let Ok(result) = results.recv_deadline(deadline) {
            match result {
                SubscribeResult::NotFound => bail!(
                    "no other node that can be reached publishes {name:?}; `braid publish --list` on a node shows its names"
                ),
                SubscribeResult::Ambiguous(matches) => {
                    let lines: String = matches
                        .iter()
                        .map(|(content, node)| {
                            format!("\n  {} ({} bytes, from {node})", content.hash, content.size)
                        })
                        .collect();
                    bail!("different files are published as {name:?}; fetch one by its hash:{lines}")
                }
                SubscribeResult::Publisher { content, publisher_count, offer } => {
                    offers.insert(offer.node.clone(), offer);
                    if offers.len() == usize::from(publisher_count) {
                        return Ok((content, offers.into_values().collect()));
                    }
                }
            }
        }
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
    bail!("the rendezvous does not answer; `braid status` shows the session with the manager")
}

/// Allocates the disk space if the file system supports that, so that a fetch does not fail near its end.
fn preallocate_file(file: &File, size: u64) -> anyhow::Result<()> {
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, size.max(1) as i64) {
        Err(Errno::ENOSPC | Errno::EDQUOT) => {
            bail!("the disk has no room for {size} bytes; make room and fetch again")
        }
        _ => Ok(()),
    }
}

/// A fetch that runs on the subscriber thread. Dropping it stops the fetch.
struct Download<'a, 'stream> {
    fetch_id: u64,
    content: ContentId,
    layout: PieceLayout,
    commands: &'a Sender<Command>,
    events: Receiver<FetchEvent>,
    sources: Vec<SourceProgress>,
    verified_bytes: u64,
    writer: &'a mut EventWriter<'stream>,
}

impl<'a, 'stream> Download<'a, 'stream> {
    fn start(
        commands: &'a Sender<Command>,
        content: ContentId,
        offers: Vec<PublisherOffer>,
        writer: &'a mut EventWriter<'stream>,
    ) -> Self {
        let sources = Vec::from_iter(offers.iter().map(|offer| SourceProgress {
            node: offer.node.clone(),
            path_count: offer.credentials.len(),
            bytes: 0,
            drop_reason: None,
        }));
        let ((event_sender, events), layout) = (unbounded(), PieceLayout::new(content.size));
        let download = Self {
            fetch_id: rand::random(),
            content,
            layout,
            commands,
            events,
            sources,
            verified_bytes: 0,
            writer,
        };
        download.send_command(FetchAction::Start { hash: content.hash, offers, events: event_sender });
        download
    }

    fn send_command(&self, action: FetchAction) {
        // The subscriber thread runs until the process exits.
        let _ = self.commands.send(Command { fetch_id: self.fetch_id, action });
    }

    fn report_progress(&mut self) -> std::io::Result<()> {
        self.writer.send_progress(self.verified_bytes, self.content.size, &self.sources)
    }

    fn fetch_hash_list(&mut self) -> anyhow::Result<Vec<ChainingValue>> {
        let (layout, hash) = (self.layout, self.content.hash);
        let mut hash_list = vec![ChainingValue::default(); layout.data_pieces().len()];
        self.fetch_pieces(layout.hash_list_pieces().collect(), |piece, bytes| {
            let offset = layout.get_byte_range(piece).start as usize;
            hash_list.as_flattened_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
            Ok(true)
        })?;
        ensure!(
            compute_root_hash(&hash_list) == hash,
            "a publisher's list of piece hashes does not match {hash}"
        );
        Ok(hash_list)
    }

    /// The pieces that are absent or invalid in the first `existing_size` bytes of `file`.
    fn find_missing_pieces(
        &mut self,
        file: &File,
        existing_size: u64,
        hash_list: &[ChainingValue],
    ) -> anyhow::Result<Vec<u32>> {
        let (layout, mut missing_pieces, mut buffer) = (self.layout, Vec::new(), vec![0; PIECE_LEN]);
        for piece in layout.data_pieces() {
            let (range, bytes) = (layout.get_byte_range(piece), &mut buffer[..layout.get_piece_len(piece)]);
            if range.end <= existing_size
                && file.read_exact_at(bytes, range.start).is_ok()
                && layout.hash_piece(piece, bytes) == hash_list[piece as usize]
            {
                self.verified_bytes += bytes.len() as u64;
            } else {
                missing_pieces.push(piece);
            }
            self.report_progress()?;
        }
        Ok(missing_pieces)
    }

    /// Requests each of `pieces` until `store_piece` returns that it is valid.
    fn fetch_pieces(
        &mut self,
        pieces: Vec<u32>,
        mut store_piece: impl FnMut(u32, &[u8]) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let (mut pieces, mut pending_pieces) = (pieces.into_iter(), HashSet::new());
        loop {
            for piece in pieces.by_ref().take(MAX_PENDING_PIECES - pending_pieces.len()) {
                pending_pieces.insert(piece);
                self.send_command(FetchAction::RequestPiece { piece, len: self.layout.get_piece_len(piece) });
            }
            if pending_pieces.is_empty() {
                return Ok(());
            }
            match self.events.recv_timeout(EVENT_TIMEOUT) {
                Ok(FetchEvent::PieceReceived { source, piece, bytes }) if store_piece(piece, &bytes)? => {
                    if pending_pieces.remove(&piece) && self.layout.data_pieces().contains(&piece) {
                        self.sources[source].bytes += bytes.len() as u64;
                        self.verified_bytes += bytes.len() as u64;
                    }
                }
                Ok(FetchEvent::PieceReceived { source, piece, bytes }) => {
                    self.send_command(FetchAction::CloseSource(source));
                    self.send_command(FetchAction::RequestPiece { piece, len: bytes.len() });
                    self.mark_source_dropped(source, "a piece failed verification, so its file has changed")?;
                }
                Ok(FetchEvent::SourceStalled(source)) => {
                    self.mark_source_dropped(source, "it has stopped answering")?
                }
                Err(_) => {}
            }
            self.report_progress()?;
        }
    }

    /// Records the first `reason` for `source`. Fails if no source remains.
    fn mark_source_dropped(&mut self, source: usize, reason: &str) -> anyhow::Result<()> {
        self.sources[source].drop_reason.get_or_insert(reason.into());
        let reasons = self
            .sources
            .iter()
            .map(|source| Some(format!("\n  {}: {}", source.node, source.drop_reason.as_ref()?)));
        match reasons.collect::<Option<String>>() {
            Some(reasons) => bail!("no publisher is left; fetching again resumes{reasons}"),
            None => Ok(()),
        }
    }
}

impl Drop for Download<'_, '_> {
    fn drop(&mut self) {
        self.send_command(FetchAction::Stop);
    }
}
