//! The nftables table `ip6 braid-NODE`, which drops router advertisements by interface name.
//!
//! The `accept_ra` sysctl would not do: it is lost with its interface, is read-only for the packaged
//! service, and does not bind systemd-networkd or NetworkManager, which read advertisements themselves.

use std::ffi::{CStr, CString};
use std::io;

use netlink_bindings::nftables::{
    Chained, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, Request, VerdictCode,
};
use netlink_bindings::traits::Pusher;
use netlink_socket2::NetlinkSocket;
use nix::libc::{IPPROTO_ICMPV6, NF_INET_LOCAL_IN, NF_IP6_PRI_FILTER, NFNL_SUBSYS_NFTABLES, NFPROTO_IPV6};

const CHAIN: &CStr = c"router_advertisements";
/// The ICMPv6 type of a router advertisement (RFC 4861, section 4.2).
const ROUTER_ADVERTISEMENT: u8 = 134;
/// The most messages of a transaction that are not rules.
const FIXED_MESSAGE_COUNT: u32 = 6;

/// One node's table.
#[derive(Debug)]
pub(super) struct AdvertisementFilter {
    table: CString,
}

impl AdvertisementFilter {
    pub fn new(node: &str) -> anyhow::Result<Self> {
        Ok(Self { table: CString::new(format!("braid-{node}"))? })
    }

    /// The number of installed rules, which is 0 after a firewall reload has flushed the table.
    pub fn count_rules(&self, socket: &mut NetlinkSocket) -> anyhow::Result<usize> {
        let mut request = Request::new().op_getrule_dump(&build_header());
        request.encode().push_table(&self.table).push_chain(CHAIN);
        let (mut replies, mut rule_count) = (socket.request(&request)?, 0);
        while replies.recv().transpose()?.is_some() {
            rule_count += 1;
        }
        Ok(rule_count)
    }

    /// Atomically replaces the table with one that has a rule for each of `interfaces`, or removes it if there is none.
    pub fn replace_rules(&self, socket: &mut NetlinkSocket, interfaces: &[String]) -> anyhow::Result<()> {
        let (header, mut batch_header) = (build_header(), Nfgenmsg::new());
        batch_header.set_res_id(NFNL_SUBSYS_NFTABLES as u16);
        let mut batch = Chained::new(socket.reserve_seq(FIXED_MESSAGE_COUNT + interfaces.len() as u32));
        batch.request().op_batch_begin_do(&batch_header);
        // Creating the table first lets the deletion succeed when it does not exist.
        batch.request().set_create().op_newtable_do(&header).encode().push_name(&self.table);
        batch.request().op_deltable_do(&header).encode().push_name(&self.table);
        if !interfaces.is_empty() {
            batch.request().set_create().op_newtable_do(&header).encode().push_name(&self.table);
            let mut request = batch.request().set_create().op_newchain_do(&header);
            let chain = request.encode().push_table(&self.table).push_name(CHAIN).push_type(c"filter");
            chain
                .nested_hook()
                .push_num(NF_INET_LOCAL_IN as u32)
                .push_priority(NF_IP6_PRI_FILTER)
                .end_nested();
        }
        for interface in interfaces {
            let mut request = batch.request().set_create().set_append().op_newrule_do(&header);
            let rule = request.encode().push_table(&self.table).push_chain(CHAIN).nested_expressions();
            let rule = match_meta(rule, MetaKeys::Iifname, CString::new(&**interface)?.as_bytes_with_nul());
            let rule = match_meta(rule, MetaKeys::L4Proto, &[IPPROTO_ICMPV6 as u8]);
            push_drop(match_icmp_type(rule, ROUTER_ADVERTISEMENT)).end_nested();
        }
        batch.request().op_batch_end_do(&batch_header);
        Ok(socket.request_chained(&batch.finalize())?.recv_all().map_err(io::Error::from)?)
    }
}

fn build_header() -> Nfgenmsg {
    Nfgenmsg { nfgen_family: NFPROTO_IPV6 as u8, ..Nfgenmsg::new() }
}

fn match_meta<P: Pusher>(rule: PushExprListAttrs<P>, key: MetaKeys, value: &[u8]) -> PushExprListAttrs<P> {
    let load = rule.nested_elem().nested_data_meta().push_key(key as u32).push_dreg(Registers::Reg1 as u32);
    match_register(load.end_nested().end_nested(), value)
}

fn match_icmp_type<P: Pusher>(rule: PushExprListAttrs<P>, icmp_type: u8) -> PushExprListAttrs<P> {
    let load = rule.nested_elem().nested_data_payload().push_dreg(Registers::Reg1 as u32);
    let load = load.push_base(PayloadBase::TransportHeader as u32).push_offset(0).push_len(1);
    match_register(load.end_nested().end_nested(), &[icmp_type])
}

fn match_register<P: Pusher>(rule: PushExprListAttrs<P>, value: &[u8]) -> PushExprListAttrs<P> {
    let compare = rule.nested_elem().nested_data_cmp().push_sreg(Registers::Reg1 as u32);
    compare.push_op(CmpOps::Eq as u32).nested_data().push_value(value).end_nested().end_nested().end_nested()
}

/// Appends `counter drop`.
fn push_drop<P: Pusher>(rule: PushExprListAttrs<P>) -> PushExprListAttrs<P> {
    let rule = rule.nested_elem().nested_data_counter().end_nested().end_nested();
    let immediate = rule.nested_elem().nested_data_immediate().push_dreg(Registers::RegVerdict as u32);
    let verdict = immediate.nested_data().nested_verdict().push_code(VerdictCode::Drop as u32);
    verdict.end_nested().end_nested().end_nested().end_nested()
}
