//! Helpers shared by the end-to-end tests.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use braid_bench::lab::{Emulator, Host, Node, Side, Sites, Transfer, enter_sandbox, open_raw_socket};
use braid_bench::link::LinkConditions;
use braid_control::status::{PathStatus, Status};
use etherparse::{SlicedPacket, TransportSlice};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapWriter};

pub const MEGABYTE: u64 = 1 << 20;
/// The timeout of one wait. It is far longer than any should take, so that machine load fails no test.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout of one child process.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);
/// The timeout of a sandboxed test, which ends any blocking call that has no timeout of its own.
const TEST_TIMEOUT: Duration = Duration::from_secs(600);

/// Enables source NAT with random ports on the interface `hub`.
pub const MASQUERADE: &str =
    "nft 'add table nat; add chain nat out { type nat hook postrouting priority 100; };
          add rule nat out oif hub masquerade random'";

/// The configuration of a router that needs no network interface.
pub const TWO_NULL_PORTS: &str = r#"
[node]
name = "null"
[lan.a]
device = "net_null0,no-rx=1"
addresses = ["192.168.1.1/24"]
[lan.b]
device = "net_null1,no-rx=1"
addresses = ["192.168.2.1/24"]
"#;

pub fn get_program_path() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_braid"))
}

pub fn get_repository_path(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Re-executes the calling test in a sandbox, and runs `test` there.
pub fn run_isolated(test: impl FnOnce() -> Result<()>) -> Result<()> {
    let thread = std::thread::current();
    match enter_sandbox(["--exact", thread.name().unwrap_or_default(), "--quiet", "--nocapture"])? {
        Side::Inside => {
            std::thread::spawn(|| {
                std::thread::sleep(TEST_TIMEOUT);
                eprintln!("the test timed out after {TEST_TIMEOUT:?}");
                print_node_logs();
                std::process::exit(1);
            });
            test().inspect_err(|_| print_node_logs())
        }
        Side::Outside(status) => {
            status.success().then_some(()).ok_or(anyhow::anyhow!("the test failed in its sandbox"))
        }
    }
}

fn print_node_logs() {
    let files = fs::read_dir("/run").into_iter().flatten().flatten().map(|entry| entry.path());
    for log in files.filter(|file| file.extension().is_some_and(|extension| extension == "log")) {
        eprintln!("{}:\n{}", log.display(), fs::read_to_string(&log).unwrap_or_default());
    }
}

/// Polls `predicate` until it is true, for at most [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(mut predicate: impl FnMut() -> Result<bool>) -> Result<()> {
    let (deadline, caller) = (Instant::now() + WAIT_TIMEOUT, std::panic::Location::caller());
    while !predicate()? {
        ensure!(Instant::now() < deadline, "the condition at {caller} is still false after {WAIT_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

#[track_caller]
pub fn wait_for_exit(child: &mut Child) -> Result<ExitStatus> {
    wait_until(|| Ok(child.try_wait()?.is_some()))?;
    child.try_wait()?.context("the process is still running")
}

/// Waits until every port of `node` is up.
pub fn wait_for_ports(node: &mut Node) -> Result<Status> {
    node.wait_until(|status| status.ports.iter().all(|port| port.down.is_none()))
}

/// Creates a command that runs `executable`, and terminates it after [`COMMAND_TIMEOUT`].
pub fn create_command(executable: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.arg("--kill-after=5").arg(COMMAND_TIMEOUT.as_secs().to_string()).arg(executable);
    command
}

#[track_caller]
pub fn assert_contains(output: &str, expected: &str) {
    assert!(output.contains(expected), "expected {expected:?} in:\n{output}");
}

/// Sends one echo request, and returns ping's output whether or not a reply arrives.
pub fn send_ping(host: &Host, arguments: &str) -> Result<String> {
    host.run_script(&format!("ping -n -c 1 -W 10 {arguments} || true"))
}

/// Sends an HTTP GET request from `host`, and returns the response with its headers.
pub fn send_http_get(host: &Host, address: &str, path: &str) -> Result<String> {
    let address = address.parse()?;
    let mut stream = host.enter(|| Ok(TcpStream::connect_timeout(&address, WAIT_TIMEOUT)?))?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    Ok(std::io::read_to_string(stream)?)
}

/// Binds a UDP socket on `host`, with a receive buffer that does not overflow while the test is descheduled.
pub fn bind_receiver(host: &Host, address: &str, port: u16) -> Result<std::net::UdpSocket> {
    use nix::sys::socket::{setsockopt, sockopt};
    let (socket, size) = (host.enter(|| Ok(std::net::UdpSocket::bind((address, port))?))?, 64 << 20);
    // Only root in the initial user namespace may exceed `net.core.rmem_max`.
    setsockopt(&socket, sockopt::RcvBufForce, &size)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &size))?;
    Ok(socket)
}

/// The bytes that the sessions of all workers have buffered.
pub fn count_buffered_bytes(status: &Status) -> usize {
    status.workers.iter().map(|worker| worker.buffered_bytes).sum()
}

/// Creates two sites with one path over each of `links`, given as (rate in Mbit/s, RTT in ms).
pub fn create_sites(links: &[(f64, u64)]) -> Result<Sites> {
    let links: Vec<_> = links
        .iter()
        .map(|&(mbps, rtt)| LinkConditions::new(mbps, Duration::from_millis(rtt).into()))
        .collect();
    Sites::build(get_program_path(), &links, &(0..links.len()).collect::<Vec<_>>())
}

/// The exit code and output of a command.
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run_braid(command: &str, file: &Path, flags: &[&str]) -> Result<CommandOutput> {
    run_braid_with_args(&[&[command, &file.to_string_lossy()], flags].concat())
}

pub fn run_braid_with_args(arguments: &[&str]) -> Result<CommandOutput> {
    let output = create_command(get_program_path()).args(arguments).output()?;
    Ok(CommandOutput {
        exit_code: output.status.code(),
        stdout: String::from_utf8(output.stdout)?,
        stderr: String::from_utf8(output.stderr)?,
    })
}

/// Writes a new private key to `file`, and returns the public key.
pub fn generate_key(file: &Path) -> Result<String> {
    Ok(run_braid("keygen", file, &[])?.stdout.trim().into())
}

/// Replaces every `from` in `file` with `to`. Fails if there is none.
pub fn replace_in_file(file: &Path, from: &str, to: &str) -> Result<()> {
    let text = fs::read_to_string(file)?;
    ensure!(text.contains(from), "{from:?} is not in {text}");
    Ok(fs::write(file, text.replace(from, to))?)
}

pub fn append_to_file(file: &Path, text: &str) -> Result<()> {
    Ok(fs::write(file, fs::read_to_string(file)? + text)?)
}

/// Finds the path called `name` among all peers.
pub fn find_path<'a>(status: &'a Status, name: &str) -> Option<&'a PathStatus> {
    status.peers.iter().flat_map(|peer| &peer.paths).find(|path| path.name == name)
}

/// The drop reasons whose counters are nonzero, with their counts.
pub fn get_nonzero_drops(status: &Status) -> Vec<(&str, u64)> {
    status
        .drops
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(reason, count)| (reason.as_str(), *count))
        .collect()
}

/// Waits until `link` has carried another megabyte in the forward direction during `transfer`.
pub fn wait_for_link(links: &Emulator, link: usize, transfer: &Transfer) -> Result<()> {
    let (target, receive_limit) =
        (links.get_forwarded_bytes(link) + MEGABYTE, transfer.received_bytes() + 60 * MEGABYTE);
    while links.get_forwarded_bytes(link) < target {
        ensure!(transfer.received_bytes() < receive_limit, "link {link} carries no traffic");
        transfer.wait_for_bytes(MEGABYTE / 8)?;
    }
    Ok(())
}

/// Sends Ethernet `frames` from `interface` of `host`.
pub fn send_raw_frames(
    host: &Host,
    interface: &str,
    frames: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<()> {
    let mut socket = File::from(host.enter(|| open_raw_socket(interface))?);
    Ok(frames.into_iter().try_for_each(|frame| socket.write_all(frame.as_ref()))?)
}

/// Captures an interface's frames in both directions.
pub struct Sniffer(Arc<Mutex<Vec<Vec<u8>>>>);

impl Sniffer {
    pub fn start(host: &Host, interface: &str) -> Result<Self> {
        let (mut socket, frames) =
            (File::from(host.enter(|| open_raw_socket(interface))?), Arc::<Mutex<Vec<_>>>::default());
        let (shared_frames, mut buffer) = (Arc::downgrade(&frames), [0; 2048]);
        std::thread::spawn(move || {
            while let Some(shared_frames) = shared_frames.upgrade() {
                match socket.read(&mut buffer) {
                    Ok(len) => shared_frames
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .push(buffer[..len].to_vec()),
                    Err(_) => std::thread::sleep(Duration::from_millis(1)),
                }
            }
        });
        Ok(Self(frames))
    }

    pub fn frames(&self) -> Vec<Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The destination port and payload of each captured UDP datagram.
    pub fn datagrams(&self) -> Vec<(u16, Vec<u8>)> {
        let datagram = |frame: Vec<u8>| match SlicedPacket::from_ethernet(&frame).ok()?.transport? {
            TransportSlice::Udp(udp) => Some((udp.destination_port(), udp.payload().to_vec())),
            _ => None,
        };
        self.frames().into_iter().filter_map(datagram).collect()
    }
}

pub fn contains_bytes(bytes: &[u8], needle: &[u8]) -> bool {
    memchr::memmem::find(bytes, needle).is_some()
}

pub fn reload_node(node: &Node) -> Result<()> {
    let run = run_braid("reload", &node.config_file, &[])?;
    ensure!(run.exit_code == Some(0), "{}", run.stderr);
    Ok(())
}

pub fn write_capture(file: &Path, frames: &[Vec<u8>]) -> Result<()> {
    let header = PcapHeader { endianness: pcap_file::Endianness::Little, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(BufWriter::new(File::create(file)?), header)?;
    for frame in frames {
        writer.write_packet(&PcapPacket::new(Duration::ZERO, frame.len() as u32, frame)?)?;
    }
    Ok(())
}

pub fn read_capture(file: &Path) -> Result<Vec<Vec<u8>>> {
    let (mut reader, mut frames) = (PcapReader::new(File::open(file)?)?, Vec::new());
    while let Some(packet) = reader.next_packet() {
        frames.push(packet?.data().to_vec());
    }
    Ok(frames)
}

/// Asserts that `file` equals `example` in the repository. `UPDATE_EXAMPLES=1` overwrites `example` first.
pub fn assert_is_example(file: &str, example: &str) -> Result<()> {
    if std::env::var_os("UPDATE_EXAMPLES").is_some() {
        fs::copy(file, get_repository_path(example))?;
    }
    assert_eq!(fs::read(file)?, fs::read(get_repository_path(example))?);
    Ok(())
}

/// Runs a node until it has replayed its capture files, and returns its final status.
pub fn run_until_drained(file: &Path) -> Result<Status> {
    let run = run_braid("run", file, &["--until-drained", "--json"])?;
    ensure!(run.exit_code == Some(0), "{}", run.stderr);
    Ok(serde_json::from_str(&run.stdout)?)
}

/// Appends an nftables `rule` to the forward hook of `host`.
pub fn add_forward_rule(host: &Host, rule: &str) -> Result<()> {
    let chain = "add table inet test; add chain inet test transit { type filter hook forward priority 0; }";
    host.run_script(&format!("nft '{chain}; add rule inet test transit {rule}'")).map(drop)
}

/// Creates the host for one more gateway. Its `wan0` is on 10.60.0.0/24, whose router is 10.60.0.2.
pub fn attach_gateway(sites: &Sites) -> Result<Host> {
    let gateway = Host::new(false)?;
    gateway.connect_without_offloads("wan0", &sites.isp, "gateway")?;
    sites.isp.run_script("ip addr add 10.60.0.2/24 dev gateway").map(|_| gateway)
}

/// Copies the branch's file for a node called `name` on the host from [`attach_gateway`].
pub fn copy_branch_config(sites: &Sites, name: &str) -> Result<std::path::PathBuf> {
    let file = sites.branch_config.with_file_name(format!("{name}.toml"));
    let config = fs::read_to_string(&sites.branch_config)?.replace("10.1.0.", "10.60.0.");
    fs::write(&file, config.replace("name = \"branch\"", &format!("name = '{name}'")))?;
    Ok(file)
}

pub fn parse_mac(text: &str) -> Result<[u8; 6]> {
    let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect::<Result<Vec<_>, _>>()?;
    Ok(bytes[..].try_into()?)
}
