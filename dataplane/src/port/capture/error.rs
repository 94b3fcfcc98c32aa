//! Why a capture file cannot be replayed.

use std::path::PathBuf;
use std::{fmt, io};

/// A capture file that cannot be replayed. Its message has the file, the position, the cause and a hint.
#[derive(Debug, thiserror::Error)]
#[error("cannot replay {}: {position}: {cause}", path.display())]
pub struct CaptureError {
    pub(super) path: PathBuf,
    pub(super) position: Position,
    pub(super) cause: Cause,
}

/// The start of a record.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Position {
    /// Counts from 1, as in Wireshark. It is 0 in the file header.
    pub packet_number: u64,
    pub byte_offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.packet_number {
            0 => f.write_str("file header"),
            number => write!(f, "packet {number} at byte {}", self.byte_offset),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}; check the file's path and permissions")]
    Io(io::Error),
    #[error(
        "the format is neither pcap nor pcapng; decompress the file, or convert it with `editcap -F pcap`"
    )]
    UnknownFormat,
    #[error(
        "the file is truncated, or a length field is corrupt; \
         copy it again, or keep its complete packets with `editcap IN OUT`"
    )]
    Truncated,
    #[error("the record is corrupt ({0}); copy the file again, or repair it with `pcapfix`")]
    Corrupt(String),
    #[error(
        "the snapshot length truncated it to {captured_length} of {original_length} bytes; \
         capture again with `tcpdump -s 0`"
    )]
    SnapshotLength { captured_length: usize, original_length: usize },
    #[error(
        "link type {0} ({name:?}) is not supported; capture on an Ethernet or IP interface, or with `tcpdump -i any`",
        name = pcap_file::DataLink::from(*.0)
    )]
    LinkType(u32),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}

impl From<pcap_file::pcap::PcapReadError> for Cause {
    fn from(error: pcap_file::pcap::PcapReadError) -> Self {
        match error {
            pcap_file::pcap::PcapReadError::Io(error) => error.into(),
            other => Self::Corrupt(other.to_string()),
        }
    }
}

impl From<pcap_file::pcapng::PcapNgReadError> for Cause {
    fn from(error: pcap_file::pcapng::PcapNgReadError) -> Self {
        match error {
            pcap_file::pcapng::PcapNgReadError::Io(error) => error.into(),
            pcap_file::pcapng::PcapNgReadError::InvalidFormat(error) => Self::Corrupt(error.to_string()),
            other => Self::Corrupt(other.to_string()),
        }
    }
}
