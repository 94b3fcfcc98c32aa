//! `braid init`

mod port;
mod site;

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use braid_syntax::Name;

use self::port::Port;
use self::site::{PeerPath, Site};
use crate::arguments::parse_value;
use crate::output::print_line;

const PORT_SYNTAX_HELP: &str = "\
A PORT is a device (eth1, 0000:3b:00.0 or a DPDK vdev), followed by some of these words:

  ADDRESS/LENGTH  an address of its own
  via ADDRESS     a WAN's router
  dhcp, slaac     a WAN learns its IPv4 or IPv6 address and router
  shared          a WAN shares a kernel interface and its addresses with the host
  vlan NUMBER     its VLAN
  name NAME       what the file and `braid status` call it

Example:

  braid init sites \\
    --branch-lan 'eth1 192.168.1.1/24' \\
    --branch-wan 'eth2 192.0.2.2/24 via 192.0.2.1' \\
    --branch-wan 'eth3 dhcp name lte' \\
    --hub-lan 'eth1 192.168.2.1/24' \\
    --hub-wan 'eth0 shared' --hub-host hub.example.net";

#[derive(clap::Args)]
#[command(after_help = PORT_SYNTAX_HELP)]
pub struct Args {
    /// The output directory, which gets a subdirectory with each node's /etc/braid files
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// A LAN port of the branch
    #[arg(long, value_name = "PORT", required = true)]
    branch_lan: Vec<Port>,
    /// A WAN port of the branch; give one for each link to bond
    #[arg(long, value_name = "PORT", required = true)]
    branch_wan: Vec<Port>,
    /// A LAN port of the hub
    #[arg(long, value_name = "PORT", required = true)]
    hub_lan: Vec<Port>,
    /// The WAN port of the hub
    #[arg(long, value_name = "PORT")]
    hub_wan: Port,
    /// The host name or address at which the branch reaches the hub [default: that port's address]
    #[arg(long, value_name = "HOST")]
    hub_host: Option<String>,
    /// The UDP port on which the hub listens
    #[arg(long, value_name = "NUMBER", default_value_t = 47200)]
    listen: u16,
    /// The branch's name
    #[arg(long, value_name = "NAME", default_value = "branch", value_parser = parse_value::<Name>)]
    branch_name: Name,
    /// The hub's name
    #[arg(long, value_name = "NAME", default_value = "hub", value_parser = parse_value::<Name>)]
    hub_name: Name,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(args.branch_name != args.hub_name, "both nodes are called {}; rename one", args.hub_name);
    let uplink = args.hub_wan.clone().with_listen_port(args.listen);
    let mut hub = Site::new(&args.hub_name, &args.hub_lan, &[uplink])?;
    let mut branch = Site::new(&args.branch_name, &args.branch_lan, &args.branch_wan)?;
    let build_path =
        |(name, wan): (&String, &Port)| Ok(PeerPath { wan: name.clone(), remote: args.select_remote(wan)? });
    branch.add_peer(&hub, branch.wan.iter().map(build_path).collect::<anyhow::Result<_>>()?);
    hub.add_peer(&branch, Vec::new());

    write_sites(&args.directory, &[branch, hub])?;
    let [branch, hub] = [&args.branch_name, &args.hub_name].map(|name| args.directory.join(&**name));
    print_line(format_args!(
        "Wrote {} and {}, each with a braid.toml and a private key.\n\
         Move each pair to /etc/braid on its machine, and run `braid doctor` there.",
        branch.display(),
        hub.display()
    ))
}

impl Args {
    /// Selects the hub's endpoint for the path over `wan`.
    fn select_remote(&self, wan: &Port) -> anyhow::Result<String> {
        let address = match &self.hub_host {
            Some(host) => match host.parse::<IpAddr>() {
                Ok(address) => address,
                Err(_) => return Ok(format!("{host}:{}", self.listen)),
            },
            None => {
                let addresses = self.hub_wan.addresses.iter().map(|address| address.addr());
                let preferred = addresses.min_by_key(|&address| !wan.can_reach(address));
                preferred.context("--hub-wan has no fixed address; give the hub's address with --hub-host")?
            }
        };
        Ok(SocketAddr::new(address, self.listen).to_string())
    }
}

/// Writes each site into a new directory under `parent`. On failure, removes the directories that it created.
fn write_sites(parent: &Path, sites: &[Site]) -> anyhow::Result<()> {
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let mut created_directories = Vec::new();
    let result = sites.iter().try_for_each(|site| {
        let directory = parent.join(site.name());
        fs::create_dir(&directory).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                anyhow!("{} exists, and is left as it is; name another directory", directory.display())
            }
            _ => anyhow!("cannot create {}: {error}", directory.display()),
        })?;
        site.write(created_directories.push_mut(directory))
    });
    result
        .inspect_err(|_| created_directories.iter().for_each(|directory| drop(fs::remove_dir_all(directory))))
}
