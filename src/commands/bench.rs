//! `braid bench`

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use braid_bench::chart::Chart;
use braid_bench::speed::generator::{Generator, SearchConfig};
use braid_bench::speed::machine::{Machine, TunnelConfig, measure_throughput};
use braid_bench::speed::results::{Throughputs, Trials};
use braid_bench::speed::traffic::{DEVICE_MAC, FrameSize, Traffic, TrafficKind};
use braid_config::DeviceConfig;
use braid_control::hardware::get_cpu_affinity;
use braid_dataplane::lipsin::{SourceRoute, ZFilter};
use braid_syntax::{Device, MacAddress};
use clap::{ArgGroup, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use ipnet::IpNet;

use crate::arguments::parse_value;
use crate::output::{print_line, print_report, save_charts};
use crate::sandbox::rerun_in_sandbox;

/// Sizes the progress bar of `--search`.
const TYPICAL_SEARCH_TRIAL_COUNT: usize = 8;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("traffic").args(["tx", "write_pcap"]))]
pub struct Args {
    /// Be a packet generator, and send from this device: an interface, a PCI address or a vdev
    #[arg(long, value_name = "DEVICE", value_parser = parse_value::<Device>)]
    tx: Option<Device>,
    /// Receive on this device, instead of the one that sends
    #[arg(long, value_name = "DEVICE", value_parser = parse_value::<Device>, requires = "tx")]
    rx: Option<Device>,
    /// Write the frames to a new capture file instead, for another generator
    #[arg(long, value_name = "FILE")]
    write_pcap: Option<PathBuf>,
    /// Frame sizes in bytes, with the Ethernet checksum, or imix
    #[arg(long, value_delimiter = ',', default_values_t = FrameSize::DEFAULTS)]
    size: Vec<FrameSize>,
    /// The duration of each measurement
    #[arg(long, default_value_t = 2.0, value_parser = parse_positive)]
    seconds: f64,
    /// Send at these rates, in Mpps, instead of as fast as the port takes frames
    #[arg(long, value_name = "MPPS", value_delimiter = ',', value_parser = parse_positive, requires = "tx")]
    rate: Vec<f64>,
    /// Search below the rate for the highest that loses nothing (RFC 2544)
    #[arg(long, requires = "tx")]
    search: bool,
    /// The time between the trials of a search
    #[arg(long, value_name = "SECONDS", default_value_t = 5.0, value_parser = parse_positive, requires = "search")]
    pause: f64,
    /// The generator's CPU [default: the first]
    #[arg(long, requires = "tx")]
    core: Option<usize>,
    /// The number of IP flows
    #[arg(long, default_value_t = 1020, value_parser = value_parser!(u32).range(1..=1_000_000), requires = "traffic")]
    flows: u32,
    /// The flows' source prefix
    #[arg(long, value_name = "PREFIX", default_value_t = Traffic::PREFIXES[0], requires = "traffic")]
    from: IpNet,
    /// The flows' destination prefix
    #[arg(long, value_name = "PREFIX", default_value_t = Traffic::PREFIXES[1], requires = "traffic")]
    to: IpNet,
    /// Send LIPSIN frames with this filter, instead of IP
    #[arg(long, value_name = "ZFILTER", requires = "traffic", conflicts_with_all = ["flows", "from", "to"])]
    lipsin: Option<ZFilter>,
    /// The filter's table
    #[arg(long, default_value_t = 0, requires = "lipsin")]
    table: u8,
    /// The Ethernet address to send to
    #[arg(long, default_value_t = MacAddress(DEVICE_MAC), value_parser = parse_value::<MacAddress>, requires = "traffic")]
    mac: MacAddress,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Draw SVG charts into this directory
    #[arg(long, value_name = "DIR")]
    plot: Option<PathBuf>,
}

fn parse_positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (1e-6..=86_400.0).contains(number))
        .ok_or("give a number above 0, up to 86400")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let charts = match (&args.tx, &args.write_pcap) {
        (Some(tx), _) => run_generator(args, tx)?,
        (_, Some(file)) => {
            ensure!(args.size.len() == 1, "a capture file holds one size; choose it with --size");
            ensure!(!file.exists(), "{} exists, and is left as it is; choose another name", file.display());
            let frame_count = build_traffic(args, args.size[0])?.write_pcap(file, 0)?;
            return print_line(format_args!("{frame_count} frames are in {}", file.display()));
        }
        _ => rerun_in_sandbox().and_then(|()| measure_machine(args))?,
    };
    save_charts(&charts, args.plot.as_deref())
}

fn create_progress_bar(step_count: usize) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(step_count as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {eta:>3} left  {msg}")?))
}

fn build_traffic(args: &Args, size: FrameSize) -> anyhow::Result<Traffic> {
    let (kind, flows) = match args.lipsin {
        Some(zfilter) => {
            (TrafficKind::Lipsin(SourceRoute { table: args.table, hop_limit: u8::MAX, zfilter }), 1)
        }
        None => (TrafficKind::Ip([args.from, args.to]), args.flows as usize),
    };
    let traffic = Traffic { kind, size, flows, mac: args.mac.0 };
    traffic.validate().map(|()| traffic)
}

fn measure_machine(args: &Args) -> anyhow::Result<Vec<Chart>> {
    let (machine, bar) = (Machine::new(&env::current_exe()?)?, create_progress_bar(2 * args.size.len())?);
    let mut results = Throughputs::default();
    for (case, is_tunnel) in [("LIPSIN forwarder", false), ("encrypted tunnel", true)] {
        for &size in &args.size {
            bar.set_message(format!("{case}, size {size}"));
            let mut nodes = if is_tunnel {
                machine.start_tunnel(&TunnelConfig::new(Traffic::ip(size)))?
            } else {
                machine.start_forwarder(size, 2, false)?
            };
            results.0.push(measure_throughput(
                case,
                size,
                &mut nodes,
                Duration::from_secs_f64(args.seconds),
            )?);
            bar.inc(1);
        }
    }
    bar.finish_and_clear();
    print_report(&results, args.json).map(|()| results.create_charts())
}

fn run_generator(args: &Args, tx: &Device) -> anyhow::Result<Vec<Chart>> {
    let traffic_profiles =
        args.size.iter().map(|&size| build_traffic(args, size)).collect::<anyhow::Result<Vec<_>>>()?;
    let mtu = args.size.iter().map(|size| size.mtu()).max().filter(|&mtu| mtu > 1500);
    let devices = [tx].into_iter().chain(args.rx.iter().filter(|&rx| rx != tx));
    let devices: Vec<_> =
        devices.map(|device| DeviceConfig { mtu, ..DeviceConfig::new(device.clone()) }).collect();
    let mut generator = Generator::open(&devices, args.core.unwrap_or(get_cpu_affinity()?[0]))?;

    let rates: Vec<_> =
        if args.rate.is_empty() { vec![None] } else { args.rate.iter().copied().map(Some).collect() };
    let bar = create_progress_bar(
        traffic_profiles.len() * rates.len() * if args.search { TYPICAL_SEARCH_TRIAL_COUNT } else { 1 },
    )?;
    let (duration, mut results) = (Duration::from_secs_f64(args.seconds), Trials::default());
    for (traffic, &rate) in
        traffic_profiles.iter().flat_map(|traffic| rates.iter().map(move |rate| (traffic, rate)))
    {
        bar.set_message(format!("size {}", traffic.size));
        if args.search {
            let config = SearchConfig {
                max_mpps: rate,
                trial_duration: duration,
                pause: Duration::from_secs_f64(args.pause),
            };
            let (trials, best) = generator.search_zero_loss_rate(traffic, config, || bar.inc(1))?;
            results.trials.extend(trials);
            results.zero_loss.extend(best);
        } else {
            results.trials.push(generator.run_trial(traffic, rate, duration));
            bar.inc(1);
        }
    }
    bar.finish_and_clear();
    if results.trials.iter().all(|trial| trial.lost == trial.sent) {
        log::warn!("no frames were received; check --mac, and the device's routes and static neighbours");
    } else if args.search && results.zero_loss.len() < traffic_profiles.len() {
        log::warn!("some sizes lost frames at every rate");
    }
    print_report(&results, args.json).map(|()| results.create_charts())
}
