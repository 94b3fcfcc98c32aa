//! The TOML schema of a configuration file. Values keep their spans for the diagnostics of `validate`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use braid_dataplane::lipsin::ZFilter;
use braid_syntax::quantity::{Gigabytes, Mbps};
use braid_syntax::{BoundedU32, Device, MacAddress, Mtu, Name, Text};
use braid_transport::{ControllerKind, PathRole, SchedulerKind, TailLoss};
use ipnet::IpNet;
use serde::Deserialize;
use toml::Spanned;

use crate::class::ClassTable;
use crate::group::GroupTable;
use crate::keys::PublicKey;
use crate::port::Driver;
use crate::remote::Remote;

pub(crate) type SpannedText<T> = Spanned<Text<T>>;
pub(crate) type NamedTables<T> = BTreeMap<SpannedText<Name>, T>;
pub(crate) type IdList = Spanned<Vec<SpannedText<ZFilter>>>;
pub(crate) type CoreId = BoundedU32<0, 1023>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfigFile {
    pub node: Spanned<Node>,
    #[serde(default)]
    pub dpdk: Dpdk,
    #[serde(default)]
    pub lan: NamedTables<Port>,
    #[serde(default)]
    pub wan: NamedTables<Port>,
    #[serde(default)]
    pub fabric: NamedTables<Port>,
    pub manager: Option<Spanned<Manager>>,
    pub metrics: Option<Metrics>,
    #[serde(default)]
    pub peer: NamedTables<Peer>,
    #[serde(default)]
    pub group: BTreeMap<Spanned<String>, GroupTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metrics {
    pub listen: Option<Text<SocketAddr>>,
}

#[derive(Deserialize)]
pub(crate) struct NodeTableOnly {
    pub node: Node,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub name: Text<Name>,
    pub private_key_file: Option<Spanned<PathBuf>>,
    pub control_socket: Option<PathBuf>,
    pub transfer_socket: Option<PathBuf>,
    pub transfer_group: Option<String>,
    pub state_file: Option<PathBuf>,
    pub node_ids: Option<IdList>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Dpdk {
    pub cores: Vec<Spanned<CoreId>>,
    pub control_core: Option<CoreId>,
    pub burst: Option<Spanned<BoundedU32<8, 64>>>,
    pub pool_size: Option<BoundedU32<2048, 16_777_216>>,
    pub busy_poll: bool,
    pub session_memory_mb: Option<BoundedU32<16, 1_048_576>>,
    pub eal_args: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub device: SpannedText<Device>,
    pub addresses: Option<Spanned<Vec<SpannedText<IpNet>>>>,
    pub routes: Option<Spanned<Vec<Route>>>,
    pub gateways: Option<Spanned<Vec<SpannedText<IpAddr>>>>,
    pub listen: Option<Spanned<BoundedU32<1, 65_535>>>,
    #[serde(default)]
    pub neighbors: BTreeMap<SpannedText<IpAddr>, Text<MacAddress>>,
    pub core: Option<Spanned<CoreId>>,
    pub mtu: Option<Spanned<Mtu>>,
    pub rx_descriptors: Option<BoundedU32<64, 32_768>>,
    pub tx_descriptors: Option<BoundedU32<64, 32_768>>,
    pub queues: Option<Spanned<BoundedU32<1, 64>>>,
    pub devargs: Option<Spanned<String>>,
    pub driver: Option<SpannedText<Driver>>,
    pub vlan: Option<BoundedU32<1, 4094>>,
    pub dhcp: Option<Spanned<bool>>,
    pub slaac: Option<Spanned<bool>>,
    pub shared: Option<Spanned<bool>>,
    pub dns: Option<Spanned<Vec<Text<IpAddr>>>>,
    pub link_ids: Option<IdList>,
    pub virtual_link_ids: Option<Spanned<Vec<IdList>>>,
    pub detour: Option<Spanned<Detour>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Detour {
    pub link: u64,
    pub table: Option<BoundedU32<0, 7>>,
    pub hops: Option<BoundedU32<1, 255>>,
    pub zfilter: SpannedText<ZFilter>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manager {
    pub public_key: Option<SpannedText<PublicKey>>,
    #[serde(default)]
    pub path: NamedTables<Spanned<Path>>,
    pub topology: Option<Spanned<PathBuf>>,
    #[serde(default)]
    pub nodes: BTreeMap<Spanned<String>, SpannedText<PublicKey>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    pub to: SpannedText<IpNet>,
    pub via: SpannedText<IpAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Peer {
    pub public_key: SpannedText<PublicKey>,
    pub routes: Option<Spanned<Vec<SpannedText<IpNet>>>>,
    pub preshared_key_file: Option<Spanned<PathBuf>>,
    #[serde(default)]
    pub zones: Vec<SpannedText<Name>>,
    pub standby_for: Option<SpannedText<Name>>,
    #[serde(default)]
    pub class: NamedTables<Spanned<ClassTable>>,
    pub scheduler: Option<SpannedText<SchedulerKind>>,
    pub tail_loss: Option<SpannedText<TailLoss>>,
    pub max_paths: Option<BoundedU32<1, 16>>,
    pub max_weight: Option<BoundedU32<1, 64>>,
    pub fabric_paths: Option<Spanned<BoundedU32<0, 16>>>,
    #[serde(default)]
    pub path: NamedTables<Spanned<Path>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Path {
    pub wan: Option<SpannedText<Name>>,
    pub remote: Option<SpannedText<Remote>>,
    pub zfilter: Option<SpannedText<ZFilter>>,
    pub return_zfilter: Option<SpannedText<ZFilter>>,
    pub table: Option<BoundedU32<0, 7>>,
    pub hops: Option<BoundedU32<1, 255>>,
    pub group_id: Option<BoundedU32<0, { u32::MAX }>>,
    #[serde(default)]
    pub controller: Text<ControllerKind>,
    #[serde(default)]
    pub role: Text<PathRole>,
    pub rate_limit_mbps: Option<Spanned<Mbps>>,
    pub data_cap_gb: Option<Spanned<Gigabytes>>,
    pub cap_reset_day: Option<Spanned<BoundedU32<1, 28>>>,
    pub metered: Option<bool>,
}
