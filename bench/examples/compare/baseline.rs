//! Runs DPDK's own programs.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Context;
use braid_bench::speed::machine::Machine;
use socket2::{Domain, SockAddr, Socket, Type};

pub const MEASUREMENT_TIME: Duration = Duration::from_secs(2);
const STARTUP_TIME: Duration = Duration::from_millis(1500);
/// The EAL file prefixes of the sending and the receiving side.
const SIDE_NAMES: [&str; 2] = ["source", "sink"];

/// One of DPDK's programs, which is killed when this is dropped.
pub struct BaselineProcess(Child);

impl Drop for BaselineProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn start_baseline(
    machine: &Machine,
    program: &Path,
    prefix: &str,
    arguments: &str,
) -> anyhow::Result<BaselineProcess> {
    let mut command = Command::new(program);
    command.args(format!("--no-huge -m 2048 --no-pci --file-prefix={prefix} {arguments}").split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let process =
        machine.host.enter(|| command.spawn().with_context(|| format!("cannot run {}", program.display())));
    thread::sleep(STARTUP_TIME);
    process.map(BaselineProcess)
}

/// The Mpps that leave by `ports` of the program with the prefix `sink`, from DPDK's telemetry.
pub fn measure_sink_rate(_running: &[BaselineProcess], ports: &[u16]) -> anyhow::Result<f64> {
    let (mut socket, mut reply) = (Socket::new(Domain::UNIX, Type::SEQPACKET, None)?, vec![0; 1 << 16]);
    socket
        .connect(&SockAddr::unix("/var/run/dpdk/sink/dpdk_telemetry.v2")?)
        .context("the baseline program has not started")?;
    let _banner = socket.read(&mut reply)?;
    let mut read_counter = |port: &u16| {
        socket.write_all(format!("/ethdev/stats,{port}").as_bytes())?;
        let len = socket.read(&mut reply)?;
        let stats: serde_json::Value = serde_json::from_slice(&reply[..len])?;
        stats["/ethdev/stats"]["opackets"].as_f64().context("the telemetry reply has no `opackets`")
    };
    let mut count =
        || anyhow::Ok((Instant::now(), ports.iter().map(&mut read_counter).sum::<anyhow::Result<f64>>()?));
    let (from, before) = count()?;
    thread::sleep(MEASUREMENT_TIME);
    let (to, after) = count()?;
    anyhow::ensure!(after > before, "the baseline program forwards no traffic");
    Ok((after - before) / (to - from).as_secs_f64() / 1e6)
}

/// Formats the two ports of one side of a pair. The first faces the traffic's source.
fn format_gateway_ports(side: usize, lan: &str) -> String {
    let wan = format!("--vdev=net_memif0,role={},socket=/wan", ["client", "server"][side]);
    if side == 0 { format!("{lan} {wan}") } else { format!("{wan} {lan}") }
}

/// Starts a testpmd that passes frames unchanged between the ports that [`start_secgw`] would have.
pub fn start_passthrough(machine: &Machine, side: usize, lan: &str) -> anyhow::Result<BaselineProcess> {
    let (core, ports) = (machine.cpus[side], format_gateway_ports(side, lan));
    let arguments = format!("--lcores=0@{core},1@{core} {ports} -- --total-num-mbufs=8192 --stats-period=60");
    start_baseline(machine, Path::new("dpdk-testpmd"), SIDE_NAMES[side], &arguments)
}

/// Starts one end of an ESP tunnel with AES-256-GCM, with `lan` as its cleartext port.
pub fn start_secgw(
    machine: &Machine,
    program: &Path,
    side: usize,
    lan: &str,
) -> anyhow::Result<BaselineProcess> {
    let (name, core, key) = (SIDE_NAMES[side], machine.cpus[side], ["11"; 36].join(":"));
    let mut rules = String::from("rt ipv4 dst 198.18.0.0/15 port 1\n");
    // ipsec-secgw requires both directions, although traffic flows only towards the second prefix.
    for (direction, to) in [("out", 1 - side), ("in", side)] {
        let (id, from) = (7 + to, 1 - to);
        rules += &format!(
            "sp ipv4 {direction} esp protect {id} pri 1 dst 198.18.{to}.0/24 sport 0:65535 dport 0:65535\n\
             sa {direction} {id} aead_algo aes-256-gcm aead_key {key} mode ipv4-tunnel src 198.19.{from}.1 dst 198.19.{to}.1\n"
        );
    }
    fs::write(format!("/run/{name}.cfg"), rules)?;
    let settings =
        format!("-p 3 -P -u {} -l -w 1024 --config=(0,0,{core}),(1,0,{core}) -f /run/{name}.cfg", 2 - side);
    start_baseline(
        machine,
        program,
        name,
        &format!("-l {core} {} --vdev=crypto_aesni_gcm -- {settings}", format_gateway_ports(side, lan)),
    )
}
