//! Policy routing rules that discard what the kernel would forward from an interface.
//!
//! `ip rule` shows one as `1: from all fwmark 0xTAG/0 iif eth1 blackhole proto kernel`.
//! - It follows only the `local` table's rule, so the host's own addresses stay reachable.
//! - It matches by name, so it holds for an interface that is absent or re-created.
//! - No sysctl or firewall reload changes it, and systemd-networkd leaves `proto kernel` rules alone.
//! - The mark's mask is 0, so the mark matches every packet and only identifies the node.

use std::collections::BTreeSet;

use netlink_bindings::rt_rule::{FibRuleHdr, FrAct, PushFibRuleAttrs, Request};
use netlink_socket2::NetlinkSocket;
use nix::libc::{AF_INET, AF_INET6, EAFNOSUPPORT, RTPROT_KERNEL};

const PRIORITY: u32 = 1;

/// One rule of one node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ForwardingRule {
    pub interface: String,
    family: u8,
    tag: u32,
}

/// The mark of a node's rules. It is never 0, which the kernel treats as no mark.
fn compute_tag(node: &str) -> u32 {
    let [a, b, c, d, ..] = *blake3::hash(node.as_bytes()).as_bytes();
    u32::from_be_bytes([a, b, c, d]).max(1)
}

impl ForwardingRule {
    /// The IPv4 and the IPv6 rule for `interface`.
    pub fn build_pair(node: &str, interface: &str) -> [Self; 2] {
        let tag = compute_tag(node);
        [AF_INET, AF_INET6].map(|family| Self { interface: interface.into(), family: family as u8, tag })
    }

    /// The rules of `node` that the kernel has. This needs no privileges.
    pub fn list_installed(socket: &mut NetlinkSocket, node: &str) -> anyhow::Result<BTreeSet<Self>> {
        let (request, tag) = (Request::new().op_getrule_dump(&FibRuleHdr::new()), compute_tag(node));
        let (mut replies, mut rules) = (socket.request(&request)?, BTreeSet::new());
        while let Some((header, attributes)) = replies.recv().transpose()? {
            if header.action == FrAct::Blackhole as u8
                && attributes.get_priority().ok() == Some(PRIORITY)
                && attributes.get_fwmark().ok() == Some(tag)
                && let Ok(name) = attributes.get_iifname()
            {
                rules.insert(Self { interface: name.to_string_lossy().into(), family: header.family, tag });
            }
        }
        Ok(rules)
    }

    /// Installs the rule. Returns false if the kernel lacks its address family, and so cannot forward that.
    pub fn install(&self, socket: &mut NetlinkSocket) -> anyhow::Result<bool> {
        let mut request = Request::new().set_create().set_excl().op_newrule_do(&self.build_header());
        self.encode_attributes(request.encode());
        match socket.request(&request)?.recv_ack() {
            Ok(()) => Ok(true),
            Err(error)
                if error.as_io_error().raw_os_error() == Some(EAFNOSUPPORT) && self.is_ipv6_absent() =>
            {
                Ok(false)
            }
            Err(error) => Err(std::io::Error::from(error).into()),
        }
    }

    pub fn remove(&self, socket: &mut NetlinkSocket) -> anyhow::Result<()> {
        let mut request = Request::new().op_delrule_do(&self.build_header());
        self.encode_attributes(request.encode());
        Ok(socket.request(&request)?.recv_ack().map_err(std::io::Error::from)?)
    }

    /// Distinguishes a kernel without IPv6 from one without IPv6 policy routing, which would leak.
    fn is_ipv6_absent(&self) -> bool {
        i32::from(self.family) == AF_INET6 && !std::path::Path::new("/proc/self/net/if_inet6").exists()
    }

    fn build_header(&self) -> FibRuleHdr {
        FibRuleHdr { family: self.family, action: FrAct::Blackhole as u8, ..FibRuleHdr::new() }
    }

    fn encode_attributes(&self, attributes: PushFibRuleAttrs<&mut Vec<u8>>) {
        attributes
            .push_priority(PRIORITY)
            .push_iifname_bytes(self.interface.as_bytes())
            .push_fwmark(self.tag)
            .push_fwmask(0)
            .push_protocol(RTPROT_KERNEL);
    }
}
