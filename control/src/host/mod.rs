//! What a node changes in the host's network stack, through netlink.
//!
//! A packet socket receives a copy of each frame, so the kernel would also route the frames of an
//! interface that the node owns, in cleartext. [`Isolation`] prevents that, and fails closed: its
//! rules outlive the process, and only [`clean_up`] or a start with other ports removes them.
//!
//! The kernel is the only record. Every object is tagged with the node's name.

mod advertisement_filter;
mod autoconfiguration;
mod forwarding_rules;
mod isolation;
mod links;
mod ownership;

use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;

pub(crate) use self::isolation::Isolation;
pub(crate) use self::ownership::{list_owned_interfaces, require_privileges};
use crate::socket;
use braid_config::{Name, SourceFile, Text};

/// Removes the rules of the stopped node that `file` describes, and returns the interfaces that they named.
/// Only `[node]` has to be valid, so that this works after the key has been deleted.
pub fn clean_up(file: &Path) -> anyhow::Result<Vec<String>> {
    #[derive(Deserialize)]
    struct File {
        node: NodeTable,
    }
    #[derive(Deserialize)]
    struct NodeTable {
        name: Text<Name>,
    }
    let name = SourceFile::read(file)?.parse::<File>()?.node.name.0;
    ensure!(!socket::is_node_running(file)?, "node {name} is running and needs its rules; stop it first");
    isolation::remove_rules(&name).with_context(|| format!("cannot remove the rules of node {name}"))
}
