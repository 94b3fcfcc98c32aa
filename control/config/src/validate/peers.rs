//! Validates `[peer.*]`.

use std::collections::HashMap;
use std::path::PathBuf;

use braid_syntax::{ConfigDiagnostic, Name, require};
use braid_transport::{KeyId, SessionSettings};
use toml::Spanned;

use super::key_file::load_key;
use super::paths::{Context, validate_path_count, validate_paths};
use super::prefixes::PrefixOwners;
use crate::class;
use crate::keys::{PresharedKey, PublicKey};
use crate::peer::Peer;
use crate::schema::{self, ConfigFile, SpannedText};

/// Bounds the work of the zone check for each packet.
const MAX_ZONES_PER_PEER: usize = 64;

pub(crate) fn add_peers(
    peers: &mut Vec<Peer>,
    file: &ConfigFile,
    context: &Context,
    prefixes: &mut PrefixOwners,
) -> Result<(), ConfigDiagnostic> {
    let accepts_handshakes = context.has_node_ids || context.ports.iter().any(|port| port.listen.is_some());
    let mut names_by_key = HashMap::new();
    for (spanned_name, table) in &file.peer {
        let (name, key) = (&spanned_name.get_ref().0, table.public_key.get_ref().0);
        require(
            peers.len() < KeyId::MAX_PEERS,
            spanned_name,
            format!("more than {} peers", KeyId::MAX_PEERS),
            "add a second hub",
        )?;
        let hint = "use the peer's public key";
        require(Some(key) != context.local_key, &table.public_key, "this is the node's own key", hint)?;
        if let Some(other_name) = names_by_key.insert(key, name) {
            let message = format!("peer.{other_name} has the same key");
            return Err(ConfigDiagnostic::new(
                table.public_key.span(),
                message,
                "run `braid keygen` once on each node",
            ));
        }
        let hint = format!("add a [peer.{name}.path.NAME], or `listen` to a WAN port");
        require(
            accepts_handshakes || !table.path.is_empty(),
            spanned_name,
            "this peer has no path, and this node accepts none",
            hint,
        )?;
        let mut peer = Peer { paths: validate_paths(&table.path, context)?, ..Peer::new(name.clone(), key) };
        if let Some(count) = table.fabric_paths.as_ref().filter(|count| count.get_ref().0 > 0) {
            let hint = "take this file from `braid topo plan`, or list static paths";
            require(file.manager.is_some(), count, "`fabric_paths` needs a [manager] table", hint)?;
            peer.fabric_path_count = count.get_ref().0 as u8;
            validate_path_count(peer.paths.len() + usize::from(peer.fabric_path_count), count)?;
        }
        let initiator_key_span =
            table.scheduler.as_ref().map(|key| key.span()).or(table.tail_loss.as_ref().map(|key| key.span()));
        let initiator_key_span = initiator_key_span.or(table.class.keys().next().map(Spanned::span));
        if let Some(span) =
            initiator_key_span.filter(|_| peer.paths.is_empty() && peer.fabric_path_count == 0)
        {
            return Err(ConfigDiagnostic::new(
                span,
                "only the initiator of the paths can set this key",
                "set it in the peer's file",
            ));
        }
        let owner = format!("peer.{name}");
        peers.push(Peer {
            preshared_key: table
                .preshared_key_file
                .as_ref()
                .map(|path| read_preshared_key(path, context))
                .transpose()?,
            zones: validate_zones(&table.zones)?,
            standby_for: validate_standby(spanned_name, table, file)?,
            classes: class::validate_classes(&table.class)?.into(),
            routes: table
                .routes
                .iter()
                .flat_map(Spanned::get_ref)
                .map(|route| prefixes.add_route(route, &owner))
                .collect::<Result<_, _>>()?,
            settings: SessionSettings {
                scheduler: table.scheduler.as_ref().map(|kind| kind.get_ref().0).unwrap_or_default(),
                tail_loss: table.tail_loss.as_ref().map(|kind| kind.get_ref().0).unwrap_or_default(),
            },
            max_paths: table.max_paths.map_or(peer.max_paths, |count| count.0 as u8),
            max_weight: table.max_weight.map_or(peer.max_weight, |weight| weight.0 as u8),
            ..peer
        });
    }
    Ok(())
}

fn read_preshared_key(path: &Spanned<PathBuf>, context: &Context) -> Result<PresharedKey, ConfigDiagnostic> {
    let key = load_key(path, context.base_directory)?;
    let hint = "run `braid keygen FILE` for a new secret, and copy that file to the peer";
    require(Some(key.public()) != context.local_key, path, "this file holds the node's private key", hint)?;
    Ok(key.into())
}

fn validate_zones(zones: &[SpannedText<Name>]) -> Result<Vec<String>, ConfigDiagnostic> {
    if let Some(excess) = zones.get(MAX_ZONES_PER_PEER) {
        let message = format!("more than {MAX_ZONES_PER_PEER} zones for one peer");
        return Err(ConfigDiagnostic::new(excess.span(), message, "merge zones"));
    }
    Ok(zones.iter().map(|name| name.get_ref().0.to_lowercase()).collect())
}

/// Returns the public key of the peer that `standby_for` names. A peer without that key needs `routes`.
fn validate_standby(
    spanned_name: &SpannedText<Name>,
    table: &schema::Peer,
    file: &ConfigFile,
) -> Result<Option<PublicKey>, ConfigDiagnostic> {
    let Some(primary_name) = &table.standby_for else {
        return require(
            table.routes.is_some(),
            spanned_name,
            "the key `routes` is missing",
            "add it to this table",
        )
        .map(|()| None);
    };
    let other_peers = file.peer.iter().filter(|(name, _)| *name != spanned_name);
    let (_, primary) = other_peers
        .clone()
        .find(|(name, peer)| *name == primary_name && peer.standby_for.is_none())
        .ok_or_else(|| {
            ConfigDiagnostic::new(
                primary_name.span(),
                "no other peer with routes has this name",
                "set `standby_for` to the name of the primary peer",
            )
        })?;
    let is_only_standby =
        other_peers.clone().all(|(_, peer)| peer.standby_for.as_ref() != Some(primary_name));
    require(is_only_standby, primary_name, "that peer has another standby", "keep one")?;
    Ok(Some(primary.public_key.get_ref().0))
}
