//! Packet rates from a capture file to a null port, beside l3fwd, testpmd and ipsec-secgw.

use std::path::Path;

use braid_bench::lab::Node;
use braid_bench::speed::machine::{Machine, TunnelConfig, measure_throughput};
use braid_bench::speed::traffic::{FrameSize, Traffic, TrafficKind};

use crate::baseline::{MEASUREMENT_TIME, measure_sink_rate, start_baseline, start_secgw};
use crate::rounds::compute_medians;

const SINK: &str = "--vdev=net_null0,no-rx=1";

/// Writes traffic for the subnet that l3fwd routes to `output_port`, and returns the device that replays it.
fn create_source(index: u8, size: FrameSize, output_port: u8) -> anyhow::Result<String> {
    let (file, to) = (format!("/run/source{index}.pcap"), format!("198.18.{output_port}.0/24").parse()?);
    let kind = TrafficKind::Ip([Traffic::PREFIXES[0], to]);
    Traffic { kind, ..Traffic::ip(size) }.write_pcap(Path::new(&file), 0)?;
    Ok(format!("--vdev=net_pcap{index},rx_pcap={file},infinite_rx=1"))
}

fn measure_nodes(size: FrameSize, mut nodes: Vec<Node>) -> anyhow::Result<f64> {
    Ok(measure_throughput("", size, &mut nodes, MEASUREMENT_TIME)?.mpps)
}

pub fn compare_forwarders(machine: &Machine, l3fwd: &Path, sizes: &[FrameSize]) -> anyhow::Result<()> {
    let [first, core] = machine.cpus;
    println!("\nA forwarder on one core, Mpps\nSIZE   BRAID  L3FWD  TESTPMD  OVER L3FWD");
    for &size in sizes {
        let ports = format!("{} {SINK}", create_source(0, size, 1)?);
        let measure = |program, arguments: String| {
            measure_sink_rate(&[start_baseline(machine, program, "sink", &arguments)?], &[1])
        };
        let [braid, l3fwd, testpmd, ratio] = compute_medians(|| {
            let braid = measure_nodes(size, machine.start_forwarder(size, 2, false)?)?;
            let queues = format!("--config=(0,0,{core}),(1,0,{core})");
            let l3fwd = measure(l3fwd, format!("-l {core} {ports} -- -p 3 -P --parse-ptype {queues}"))?;
            let settings = "--forward-mode=mac --total-num-mbufs=8192 --stats-period=60";
            let testpmd =
                measure(Path::new("dpdk-testpmd"), format!("-l {first},{core} {ports} -- {settings}"))?;
            Ok([braid, l3fwd, testpmd, braid / l3fwd])
        })?;
        println!("{:4} {braid:7.1} {l3fwd:6.1} {testpmd:8.1} {ratio:11.2}", size.to_string());
    }
    Ok(())
}

/// Two workers each read their own port, whose frames leave by a port of the other worker.
pub fn compare_crossed_forwarders(
    machine: &Machine,
    l3fwd: &Path,
    sizes: &[FrameSize],
) -> anyhow::Result<()> {
    let [first, second] = machine.cpus;
    println!("\nA forwarder with a worker for each NIC, Mpps\nSIZE   BRAID  L3FWD  OVER L3FWD");
    for &size in sizes {
        // l3fwd needs a transmit queue for each core on each port.
        let tx_queues = ",tx_pcap=/dev/null".repeat(2);
        let arguments = format!(
            "-l {first},{second} {}{tx_queues} {}{tx_queues} {SINK} --vdev=net_null1,no-rx=1 -- -p f -P --parse-ptype \
             --config=(0,0,{first}),(1,0,{second}),(2,0,{first}),(3,0,{second})",
            create_source(0, size, 3)?,
            create_source(1, size, 2)?
        );
        let [braid, l3fwd, ratio] = compute_medians(|| {
            let braid = measure_nodes(size, machine.start_crossed_forwarder(size)?)?;
            let l3fwd = measure_sink_rate(&[start_baseline(machine, l3fwd, "sink", &arguments)?], &[2, 3])?;
            Ok([braid, l3fwd, braid / l3fwd])
        })?;
        println!("{:4} {braid:7.1} {l3fwd:6.1} {ratio:11.2}", size.to_string());
    }
    Ok(())
}

pub fn compare_tunnels(machine: &Machine, secgw: &Path, sizes: &[FrameSize]) -> anyhow::Result<()> {
    println!("\nA tunnel with one core at each end, Mpps\nSIZE   BRAID  IPSEC-SECGW  OVER IPSEC-SECGW");
    for &size in sizes {
        let source = create_source(0, size, 1)?;
        let [braid, secgw, ratio] = compute_medians(|| {
            let braid = measure_nodes(size, machine.start_tunnel(&TunnelConfig::new(Traffic::ip(size)))?)?;
            let pair = [start_secgw(machine, secgw, 1, SINK)?, start_secgw(machine, secgw, 0, &source)?];
            let secgw = measure_sink_rate(&pair, &[1])?;
            Ok([braid, secgw, braid / secgw])
        })?;
        println!("{:4} {braid:7.2} {secgw:12.2} {ratio:17.2}", size.to_string());
    }
    Ok(())
}
