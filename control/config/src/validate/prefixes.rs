//! Detects a prefix that is routed to two destinations.

use std::collections::HashMap;

use braid_syntax::{ConfigDiagnostic, require};
use ipnet::IpNet;

use crate::schema::SpannedText;

const MAX_ROUTES: usize = 500_000;

/// The label of the port or peer to which each prefix is routed.
#[derive(Default)]
pub(crate) struct PrefixOwners(HashMap<IpNet, String>);

impl PrefixOwners {
    /// Assigns `prefix`, which must have no host bits set, to `owner`.
    pub fn add_route(&mut self, prefix: &SpannedText<IpNet>, owner: &str) -> Result<IpNet, ConfigDiagnostic> {
        let net = prefix.get_ref().0;
        let hint =
            format!("write {} for the subnet, or {} for the one host", net.trunc(), IpNet::from(net.addr()));
        require(net == net.trunc(), prefix, format!("{net} has bits set beyond its prefix length"), hint)?;
        self.add_subnet(prefix, owner).map(|()| net)
    }

    /// Assigns the subnet of `address` to `owner`.
    pub fn add_subnet(&mut self, address: &SpannedText<IpNet>, owner: &str) -> Result<(), ConfigDiagnostic> {
        let net = address.get_ref().0.trunc();
        require(
            self.0.len() < MAX_ROUTES,
            address,
            format!("more than {MAX_ROUTES} routes"),
            "merge prefixes",
        )?;
        let existing_owner = self.0.entry(net).or_insert_with(|| owner.into());
        require(
            existing_owner == owner,
            address,
            format!("{net} is already routed to {existing_owner}"),
            "keep one of the two",
        )
    }
}
