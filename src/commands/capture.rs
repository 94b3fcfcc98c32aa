//! `braid capture`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use braid_control::socket::{self, Reply, Request};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgWriter};

use crate::arguments::ConfigFileArg;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConfigFileArg,
    /// The port, like wan.fibre
    #[arg(short, long)]
    port: String,
    /// A new file to write, instead of standard output
    #[arg(short, long)]
    write: Option<PathBuf>,
    /// Stop after this many frames
    #[arg(short, long)]
    count: Option<u64>,
    /// Truncate each frame to this many bytes
    #[arg(short, long, default_value_t = 65_535, value_parser = clap::value_parser!(u16).range(14..))]
    snap_length: u16,
}

fn open_output(args: &Args) -> anyhow::Result<Box<dyn Write>> {
    let Some(path) = args.write.as_ref().filter(|path| *path != "-") else {
        ensure!(
            !io::stdout().is_terminal(),
            "a capture is not text; give `-w FILE`, or pipe it to `tcpdump -r -`"
        );
        return Ok(Box::new(io::stdout()));
    };
    // LAN frames are cleartext, so a new file gets mode 0600. An existing named pipe is opened unchanged.
    let is_pipe = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    match File::options().write(true).create_new(!is_pipe).mode(0o600).open(path) {
        Ok(file) => Ok(Box::new(file)),
        Err(error) => Err(anyhow!("cannot write {}: {error}; name a new file", path.display())),
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let request = Request::Capture { port: args.port.clone(), snap_length: args.snap_length.into() };
    let (reply, stream) = socket::open_stream(&args.node.file, &request)?;
    if let Reply::Refused(reason) = reply {
        bail!(reason);
    }
    let (mut reader, mut output) = (PcapNgReader::new(stream)?, BufWriter::new(open_output(args)?));
    let (mut writer, mut frame_count, mut has_warned) = (PcapNgWriter::new(Vec::new())?, 0, false);
    while args.count != Some(frame_count)
        && let Some(block) = reader.next_block()
    {
        let (block, _) = block?;
        writer.write_block(&block)?;
        // Flush each block, so that a reader sees frames live and Ctrl-C leaves a valid file.
        output.write_all(&std::mem::take(writer.get_mut())).and_then(|()| output.flush())?;
        if let Block::EnhancedPacket(packet) = block {
            let has_drops =
                packet.options.iter().any(|option| matches!(option, EnhancedPacketOption::DropCount(_)));
            if has_drops && !std::mem::replace(&mut has_warned, true) {
                log::warn!(
                    "frames arrive faster than they are written, and the file records the drop count; try `-s 128`"
                );
            }
            frame_count += 1;
        }
    }
    Ok(())
}
