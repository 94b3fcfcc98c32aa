//! The frames of a benchmark, for the generator and for capture files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, time};

use anyhow::{Context, ensure};
use braid_dataplane::lipsin::{self, Payload, SourceRoute};
use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::packet::ethernet::{self, Mac};
use ipnet::IpNet;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use rand::SeedableRng;
use rand::seq::SliceRandom;

/// The frame check sequence, which counts towards a frame's size but is not in its buffer.
pub const FCS_LEN: usize = 4;
/// The length of the sequence number and timestamp at the end of each frame.
pub(super) const STAMP_LEN: usize = 10;
/// The Ethernet address of the device under test in the example configurations.
pub const DEVICE_MAC: Mac = [2, 0, 0, 0, 0, 1];
const SOURCE_MAC: Mac = [2, 0, 0, 0, 0, 2];
/// Frames before the sequence repeats, if there are no more flows than this.
const MIN_FRAMES: usize = 1020;
const IMIX: [u16; 12] = [64, 64, 64, 64, 64, 64, 64, 594, 594, 594, 594, 1400];
const DISCARD_PORT: u16 = 9;

/// The size of frames on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameSize {
    /// A fixed size in bytes.
    Fixed(u16),
    /// Seven of 64 bytes, four of 594 and one of 1400.
    Imix,
}

impl FrameSize {
    /// The sizes that are measured by default.
    pub const DEFAULTS: [Self; 3] = [Self::Fixed(64), Self::Imix, Self::Fixed(1400)];

    fn cycle(&self) -> &[u16] {
        match self {
            Self::Fixed(size) => std::slice::from_ref(size),
            Self::Imix => &IMIX,
        }
    }

    /// The mean number of bytes.
    pub fn mean(self) -> f64 {
        self.cycle().iter().copied().map(f64::from).sum::<f64>() / self.cycle().len() as f64
    }

    /// The MTU that these frames need, and at least 1500.
    pub fn mtu(self) -> u16 {
        self.cycle().iter().map(|size| size - (ethernet::HEADER_LEN + FCS_LEN) as u16).fold(1500, u16::max)
    }
}

impl FromStr for FrameSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(size @ 64..=9234) => Ok(Self::Fixed(size)),
            _ if text.trim().eq_ignore_ascii_case("imix") => Ok(Self::Imix),
            _ => Err("give a number of bytes from 64 to 9234, or imix"),
        }
    }
}

impl fmt::Display for FrameSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Imix => f.write_str("IMIX"),
        }
    }
}

/// The protocol of the frames.
#[derive(Debug, Clone, Copy)]
pub enum TrafficKind {
    /// UDP between the hosts of two prefixes, which are of one family.
    Ip([IpNet; 2]),
    /// Opaque LIPSIN data.
    Lipsin(SourceRoute),
}

/// A repeating sequence of frames.
#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    /// The protocol.
    pub kind: TrafficKind,
    /// The frame size.
    pub size: FrameSize,
    /// The number of flows.
    pub flows: usize,
    /// The destination MAC address.
    pub mac: Mac,
}

/// One frame of the sequence.
#[derive(Debug, Clone)]
pub(super) struct Template {
    pub flow: u32,
    pub len: usize,
    pub head: Vec<u8>,
}

/// The address of `flow`, out of `flows`. They are spread evenly over `prefix`, whose first addresses are
/// reserved for routers.
pub fn get_flow_address(prefix: IpNet, flow: usize, flows: usize) -> IpAddr {
    let size = 1u128 << (prefix.max_prefix_len() - prefix.prefix_len()).min(64);
    let (skipped, hosts) = if size > 4 { (2, size - 3) } else { (0, size) };
    let number = skipped + flow as u128 * (hosts / flows as u128).max(1) % hosts;
    match prefix.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() + number as u32).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() + number).into(),
    }
}

impl Traffic {
    /// The prefixes that the example configurations route between, from RFC 2544's range.
    pub const PREFIXES: [IpNet; 2] = [
        IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 0)), 24),
        IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(198, 18, 1, 0)), 24),
    ];

    /// IPv4 traffic between [`Self::PREFIXES`], with the default number of flows.
    pub fn ip(size: FrameSize) -> Self {
        Self { kind: TrafficKind::Ip(Self::PREFIXES), size, flows: MIN_FRAMES, mac: DEVICE_MAC }
    }

    /// Checks that frames of this kind and size can be made.
    pub fn validate(&self) -> anyhow::Result<()> {
        if let TrafficKind::Ip([from, to]) = self.kind {
            ensure!(from.addr().is_ipv4() == to.addr().is_ipv4(), "{from} and {to} are not of one family");
        }
        Ok(())
    }

    /// The sequence, at least `frames` long. IPv6 makes the smallest frames a little longer.
    pub(super) fn build_templates(&self, frames: usize) -> Vec<Template> {
        let count = self.flows.max(frames).max(MIN_FRAMES);
        let mut sizes: Vec<_> = self.size.cycle().iter().cycle().take(count).collect();
        let mut flows: Vec<_> = (0..self.flows).cycle().take(count).collect();
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(0);
        sizes.shuffle(&mut rng);
        flows.shuffle(&mut rng);
        flows
            .into_iter()
            .zip(sizes)
            .map(|(flow, &size)| self.build_template(flow, usize::from(size) - FCS_LEN))
            .collect()
    }

    fn build_template(&self, flow: usize, len: usize) -> Template {
        let mut frame = vec![0; len];
        let head = match self.kind {
            TrafficKind::Ip([from, to]) => {
                let source = (get_flow_address(from, flow, self.flows), 1024 + (flow % 64_007) as u16).into();
                let ends = UdpEndpoints {
                    source,
                    destination: (get_flow_address(to, flow, self.flows), DISCARD_PORT).into(),
                };
                frame.resize(len.max(ethernet::HEADER_LEN + ends.overhead() + STAMP_LEN), 0);
                ends.write_headers(&mut frame[ethernet::HEADER_LEN..]);
                ethernet::write_ip_frame_header(&mut frame, SOURCE_MAC, self.mac);
                ethernet::HEADER_LEN + ends.overhead()
            }
            TrafficKind::Lipsin(course) => {
                ethernet::Header { destination: self.mac, source: SOURCE_MAC, ether_type: ethernet::LIPSIN }
                    .write(&mut frame);
                lipsin::Header { route: course, payload: Payload::OPAQUE }.write(&mut frame);
                lipsin::PAYLOAD_OFFSET
            }
        };
        Template { flow: flow as u32, len: frame.len(), head: frame[..head].into() }
    }

    /// Writes the sequence, at least `frames` long, as a capture file. Returns its length.
    pub fn write_pcap(&self, file: &Path, frames: usize) -> anyhow::Result<usize> {
        let write = || {
            let mut out = BufWriter::new(File::create(file)?);
            let header = PcapHeader { endianness: pcap_file::Endianness::Little, ..PcapHeader::default() };
            let (mut writer, templates) =
                (PcapWriter::with_header(&mut out, header)?, self.build_templates(frames));
            for Template { len, mut head, .. } in templates.iter().cloned() {
                head.resize(len, 0);
                writer.write_packet(&PcapPacket::new(time::Duration::ZERO, len as u32, &head)?)?;
            }
            anyhow::Ok(out.flush().map(|()| templates.len())?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}
