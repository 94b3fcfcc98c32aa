//! Streams a port's frames to a client of the control socket, as pcapng.

use std::io::{BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use braid_dataplane::{CapturedFrame, NodeRings, PortId, TapReader};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};

use crate::socket::{Reply, ReplySender};

/// An upper bound on the bytes by which a frame exceeds its port's MTU.
pub(crate) const MAX_HEADER_LEN: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The direction bits of `epb_flags`.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

/// Replies to a capture request on a new thread, which then streams the frames of `port`.
pub(crate) fn start_capture(
    rings: Arc<NodeRings>,
    port: PortId,
    label: String,
    snap_length: usize,
    reply_sender: ReplySender,
) {
    let Some(client) = reply_sender.into_connection() else { return };
    let run_capture = move || {
        let Some(tap) = rings.get_tap(port).open(snap_length) else {
            let reason = format!("{label} is being captured already; end that capture first");
            return client.send_reply(&Reply::Refused(reason));
        };
        client.send_reply(&Reply::Done);
        stream_frames(&tap, &label, snap_length, client.stream())
            .unwrap_or_else(|error| log::debug!("the capture of {label} has ended: {error}"));
    };
    if let Err(error) = thread::Builder::new().name("braid-capture".into()).spawn(run_capture) {
        log::error!("cannot start a capture: {error}");
    }
}

/// Runs until the client disconnects.
fn stream_frames(
    tap: &TapReader,
    label: &str,
    snap_length: usize,
    mut client: &UnixStream,
) -> anyhow::Result<()> {
    client.set_read_timeout(Some(POLL_INTERVAL))?;
    client.set_write_timeout(None)?;
    let mut writer = PcapNgWriter::new(BufWriter::new(client))?;
    let options = vec![InterfaceDescriptionOption::IfName(label.into())];
    writer.write_pcapng_block(InterfaceDescriptionBlock {
        linktype: DataLink::ETHERNET,
        snaplen: snap_length as u32,
        options,
    })?;
    loop {
        let written = tap.read_frame(
            |CapturedFrame { timestamp: at, is_sent: sent, original_len: len, bytes }, missed| {
                let direction = EnhancedPacketOption::Flags(if *sent { OUTBOUND } else { INBOUND });
                let missed = (missed > 0).then_some(EnhancedPacketOption::DropCount(missed));
                writer.write_pcapng_block(EnhancedPacketBlock {
                    interface_id: 0,
                    timestamp: at.duration_since(UNIX_EPOCH).unwrap_or_default(),
                    original_len: *len as u32,
                    data: bytes.into(),
                    options: [direction].into_iter().chain(missed).collect(),
                })
            },
        );
        if written.transpose()?.is_none() {
            writer.get_mut().flush()?;
            // The client sends nothing more, so this read either times out or detects its disconnection.
            if client.read(&mut [0]).is_ok() {
                return Ok(());
            }
        }
    }
}
