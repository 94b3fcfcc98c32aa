//! DNS queries and responses (RFC 1035), for a port that queries its own name servers.
//!
//! It uses smoltcp's wire format, but not its `dns::Socket`, which chooses the transaction ID itself. Workers
//! pass a response to the control thread only if the top bit of that ID is clear.

use std::net::IpAddr;

use smoltcp::wire::{
    DnsFlags, DnsOpcode, DnsPacket, DnsQueryType, DnsQuestion, DnsRecord, DnsRecordData, DnsRepr,
};

fn encode_name(name: &str) -> Vec<u8> {
    name.split('.')
        .chain([""])
        .flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()))
        .collect()
}

/// Builds a recursive query for the A records of `name` if `is_ipv4`, and for its AAAA records otherwise.
pub(crate) fn build_query(transaction_id: u16, name: &str, is_ipv4: bool) -> Vec<u8> {
    let type_ = if is_ipv4 { DnsQueryType::A } else { DnsQueryType::Aaaa };
    let question = DnsQuestion { name: &encode_name(name), type_ };
    let message =
        DnsRepr { transaction_id, opcode: DnsOpcode::Query, flags: DnsFlags::RECURSION_DESIRED, question };
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut DnsPacket::new_unchecked(&mut bytes[..]));
    bytes
}

/// Returns the addresses in a response that matches `transaction_id` and `name`. The server resolves CNAMEs.
pub(crate) fn parse_response(bytes: &[u8], transaction_id: u16, name: &str) -> Option<Vec<IpAddr>> {
    let packet = DnsPacket::new_checked(bytes).ok()?;
    let (mut remaining, question) = DnsQuestion::parse(packet.payload()).ok()?;
    let is_match =
        packet.transaction_id() == transaction_id && question.name.eq_ignore_ascii_case(&encode_name(name));
    let records = (0..packet.answer_record_count()).map_while(|_| {
        let record;
        (remaining, record) = DnsRecord::parse(remaining).ok()?;
        Some(record.data)
    });
    let addresses = records.filter_map(|data| match data {
        DnsRecordData::A(address) => Some(address.into()),
        DnsRecordData::Aaaa(address) => Some(address.into()),
        _ => None,
    });
    (is_match && packet.flags().contains(DnsFlags::RESPONSE)).then(|| addresses.collect())
}
