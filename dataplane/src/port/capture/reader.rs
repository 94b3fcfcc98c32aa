//! Reads a pcap or pcapng file as Ethernet frames, through a buffer of fixed size.

use std::fs::File;
use std::io::{Chain, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use pcap_file::pcap::{PcapReadError, PcapReader};
use pcap_file::pcapng::{Block, PcapNgReader};

use super::error::{CaptureError, Cause, Position};
use super::link_type::LinkType;

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const PCAP_FILE_HEADER_LEN: u64 = 24;
const PCAP_RECORD_HEADER_LEN: u64 = 16;
/// libpcap's limit on an Ethernet record, which also stands in for a snapshot length of 0.
const MAX_SNAPSHOT_LENGTH: usize = 256 << 10;

/// The magic number, which has been read already, and the rest. A pipe cannot seek back.
type Input = Chain<Cursor<[u8; 4]>, File>;

#[derive(Debug)]
enum Format {
    Pcap {
        reader: PcapReader<Input>,
        link_type: LinkType,
        next_offset: u64,
    },
    /// `pass_start` is the number of bytes that `reader` had parsed at the last rewind.
    PcapNg {
        reader: PcapNgReader<Input>,
        interface_count: usize,
        pass_start: u64,
    },
}

/// What the file says of a record, beside its bytes.
struct RecordInfo {
    link_type: LinkType,
    snapshot_length: u32,
    original_length: u32,
}

#[derive(Debug)]
pub(super) struct CaptureReader {
    path: PathBuf,
    /// Shares its file offset with the handle in `format`.
    file: File,
    format: Format,
    position: Position,
    is_plain_ethernet: bool,
}

impl CaptureReader {
    pub fn open(path: &Path) -> Result<Self, CaptureError> {
        let (path, position) = (path.to_owned(), Position::default());
        match File::open(&path)
            .map_err(Cause::from)
            .and_then(|file| Ok((Format::parse_header(file.try_clone()?)?, file)))
        {
            Ok((format, file)) => Ok(Self { path, file, format, position, is_plain_ethernet: true }),
            Err(cause) => Err(CaptureError { path, position, cause }),
        }
    }

    /// Restarts at the first record. Call it only at the end of the file: the parser's 8 MB buffer is then empty, and
    /// is reused.
    pub fn rewind(&mut self) -> Result<(), CaptureError> {
        let offset = match &mut self.format {
            Format::Pcap { next_offset, .. } => {
                *next_offset = PCAP_FILE_HEADER_LEN;
                PCAP_FILE_HEADER_LEN
            }
            // The section header is parsed again, which resets the parser's list of interfaces.
            Format::PcapNg { reader, interface_count, pass_start } => {
                (*interface_count, *pass_start) = (0, reader.bytes_parsed());
                0
            }
        };
        self.position = Position::default();
        if self.file.seek(SeekFrom::Start(offset)).is_err() {
            // A pipe cannot seek.
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }

    /// Whether libpcap would return the same frames for all that has been read.
    pub fn is_plain_ethernet(&self) -> bool {
        self.is_plain_ethernet
    }

    /// Replaces the contents of `frame` with the next frame. Returns `false` at the end of the file.
    pub fn read_frame(&mut self, frame: &mut Vec<u8>) -> Result<bool, CaptureError> {
        self.read_record(frame).map_err(|cause| CaptureError {
            path: self.path.clone(),
            position: self.position,
            cause,
        })
    }

    fn read_record(&mut self, frame: &mut Vec<u8>) -> Result<bool, Cause> {
        self.position.packet_number += 1;
        match &mut self.format {
            Format::Pcap { reader, link_type, next_offset } => {
                self.position.byte_offset = *next_offset;
                let snapshot_length = reader.header().snaplen;
                let Some(record) = reader.next_raw_packet().transpose()? else { return Ok(false) };
                *next_offset += PCAP_RECORD_HEADER_LEN + u64::from(record.incl_len);
                let info =
                    RecordInfo { link_type: *link_type, snapshot_length, original_length: record.orig_len };
                self.is_plain_ethernet &= info.is_plain_ethernet(&record.data);
                info.convert_record(&record.data, frame).map(|()| true)
            }
            Format::PcapNg { reader, interface_count, pass_start } => loop {
                self.position.byte_offset = reader.bytes_parsed() - *pass_start;
                let Some((block, state)) = reader.next_block().transpose()? else { return Ok(false) };
                let (interface_id, original_length, record) = match block {
                    Block::EnhancedPacket(it) => (it.interface_id as usize, it.original_len, it.data),
                    Block::Packet(it) => (it.interface_id.into(), it.original_len, it.data),
                    Block::SimplePacket(it) => (0, it.original_len, it.data),
                    Block::InterfaceDescription(_) => {
                        // libpcap stops at an interface that differs from the first.
                        *interface_count += 1;
                        self.is_plain_ethernet &= *interface_count == 1;
                        continue;
                    }
                    _ => continue,
                };
                let interface = state.interfaces().get(interface_id);
                let interface = interface
                    .ok_or_else(|| Cause::Corrupt(format!("interface {interface_id} is not described")))?;
                let link_type = interface.linktype.try_into()?;
                let info = RecordInfo { link_type, snapshot_length: interface.snaplen, original_length };
                self.is_plain_ethernet &= info.is_plain_ethernet(&record);
                return info.convert_record(&record, frame).map(|()| true);
            },
        }
    }
}

impl Format {
    fn parse_header(mut file: File) -> Result<Self, Cause> {
        let mut magic = [0; 4];
        file.read_exact(&mut magic)?;
        let input = Cursor::new(magic).chain(file);
        if magic == PCAPNG_MAGIC {
            return Ok(Self::PcapNg { reader: PcapNgReader::new(input)?, interface_count: 0, pass_start: 0 });
        }
        let reader = PcapReader::new(input).map_err(|error| match error {
            PcapReadError::Io(error) => error.into(),
            PcapReadError::Validation(_) => Cause::UnknownFormat,
        })?;
        Ok(Self::Pcap {
            link_type: reader.header().datalink.try_into()?,
            reader,
            next_offset: PCAP_FILE_HEADER_LEN,
        })
    }
}

impl RecordInfo {
    fn is_plain_ethernet(&self, record: &[u8]) -> bool {
        let max_length = match self.snapshot_length as usize {
            0 => MAX_SNAPSHOT_LENGTH,
            length => length.min(MAX_SNAPSHOT_LENGTH),
        };
        self.link_type == LinkType::Ethernet && record.len() <= max_length
    }

    fn convert_record(&self, record: &[u8], frame: &mut Vec<u8>) -> Result<(), Cause> {
        let (captured_length, original_length) = (record.len(), self.original_length as usize);
        if captured_length < original_length {
            Err(Cause::SnapshotLength { captured_length, original_length })
        } else if captured_length > original_length || captured_length == 0 {
            Err(Cause::Corrupt(format!(
                "it holds {captured_length} bytes of a {original_length}-byte packet"
            )))
        } else {
            self.link_type.convert_record(record, frame)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: [u8; 16] = [7; 16];

    fn encode_words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn rewinding_repeats_both_formats_without_reopening_the_file() {
        let pcap =
            [encode_words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 1500, 1, 0, 0, 16, 16]), FRAME.into()].concat();
        let section = encode_words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28]);
        let interface = encode_words(&[1, 20, 1, 1500, 20]);
        let packet = [encode_words(&[6, 48, 0, 0, 0, 16, 16]), FRAME.into(), encode_words(&[48])].concat();
        for (contents, expected_offset) in [(pcap, 24), ([section, interface, packet].concat(), 48)] {
            let path = std::env::temp_dir().join(format!("braid-rewind-{}", std::process::id()));
            std::fs::write(&path, contents).unwrap();
            let reader = CaptureReader::open(&path);
            std::fs::remove_file(&path).unwrap();
            let (mut reader, mut frame) = (reader.unwrap(), Vec::new());
            for _ in 0..3 {
                assert!(reader.read_frame(&mut frame).unwrap());
                assert_eq!(frame, FRAME);
                assert_eq!(
                    (reader.position.packet_number, reader.position.byte_offset),
                    (1, expected_offset)
                );
                assert!(!reader.read_frame(&mut frame).unwrap());
                reader.rewind().unwrap();
            }
            assert!(
                matches!(&reader.format, Format::Pcap { .. })
                    || matches!(&reader.format, Format::PcapNg { reader, .. } if reader.interfaces().len() == 1)
            );
        }
    }
}
