//! Installs a node's rules, and restores them while it runs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use netlink_socket2::NetlinkSocket;
use nix::net::if_::if_nametoindex;

use super::advertisement_filter::AdvertisementFilter;
use super::autoconfiguration::remove_learnt_settings;
use super::forwarding_rules::ForwardingRule;
use super::links::{list_links, resolve_names};
use super::ownership::{OwnedInterface, list_owned_interfaces, require_privileges};
use braid_config::Config;

/// Bounds how long a deleted rule, or a new name of an interface, goes unnoticed.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps the kernel from routing the frames of a node's interfaces. Dropping it leaves the rules installed.
///
/// It has its own thread, because netlink requests can block on the kernel's RTNL lock.
#[derive(Debug)]
pub struct Isolation {
    config_file: PathBuf,
    stop_sender: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Isolation {
    /// Installs the rules that `config` needs, and removes those of ports that it no longer has.
    /// Returns `None` if it owns no kernel interface, and then needs no privileges.
    pub fn start(config: &Config, config_file: &Path) -> anyhow::Result<Option<Self>> {
        let owned: Vec<_> = config.ports.iter().flat_map(list_owned_interfaces).collect();
        if owned.is_empty() {
            if let Err(error) = remove_rules(&config.startup.name) {
                log::warn!("cannot remove the rules of an earlier configuration: {error:#}");
            }
            return Ok(None);
        }
        require_privileges()?;
        let mut reconciler = Reconciler::new(&config.startup.name, owned);
        reconciler.reconcile().map_err(|error| {
            anyhow!("cannot isolate the kernel interfaces: {error:#}; use a kernel with policy routing and nf_tables")
        })?;
        let (stop_sender, stop_receiver) = bounded(1);
        let thread =
            thread::Builder::new().name("braid-host".into()).spawn(move || reconciler.run(&stop_receiver))?;
        Ok(Some(Self { config_file: config_file.into(), stop_sender, thread: Some(thread) }))
    }
}

impl Drop for Isolation {
    /// Joins the thread, so that no rule is restored after the control socket has closed.
    fn drop(&mut self) {
        let _ = self.stop_sender.send(());
        drop(self.thread.take().map(JoinHandle::join));
        log::info!(
            "the kernel still does not forward from this node's interfaces; `braid cleanup {}` removes the rules",
            self.config_file.display()
        );
    }
}

/// Removes all rules of `node`, and returns the interfaces that they named.
pub(super) fn remove_rules(node: &str) -> anyhow::Result<Vec<String>> {
    let socket = &mut NetlinkSocket::new();
    let rules = ForwardingRule::list_installed(socket, node)?;
    let filter = AdvertisementFilter::new(node)?;
    // Listing the filter fails without privileges or nf_tables, where this process cannot have installed one.
    if !rules.is_empty() || filter.count_rules(socket).is_ok_and(|rule_count| rule_count > 0) {
        require_privileges()?;
        rules.iter().try_for_each(|rule| rule.remove(socket))?;
        filter.replace_rules(socket, &[])?;
    }
    Ok(Vec::from_iter(BTreeSet::from_iter(rules.into_iter().map(|rule| rule.interface))))
}

/// Compares the kernel's state with what the owned interfaces need, and corrects it.
struct Reconciler {
    node: String,
    owned: Vec<OwnedInterface>,
    /// The last index seen under each configured name, which identifies the link after a rename.
    indices: HashMap<String, u32>,
    /// The interfaces in the advertisement filter, once this process has written it.
    filtered_names: Option<Vec<String>>,
}

impl Reconciler {
    fn new(node: &str, owned: Vec<OwnedInterface>) -> Self {
        Self { node: node.into(), owned, indices: HashMap::new(), filtered_names: None }
    }

    fn run(mut self, stop_receiver: &Receiver<()>) {
        let mut last_error = None;
        while stop_receiver.recv_timeout(RECONCILE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let error = self.reconcile().err().map(|error| format!("{error:#}"));
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                log::error!("cannot isolate the kernel interfaces, and will retry: {error}");
            }
            last_error = error;
        }
    }

    fn reconcile(&mut self) -> anyhow::Result<()> {
        // A new socket holds no unread replies from a pass that failed.
        let socket = &mut NetlinkSocket::new();
        for OwnedInterface { name, .. } in &self.owned {
            self.indices.extend(if_nametoindex(name.as_str()).map(|index| (name.clone(), index)));
        }
        let links = list_links(socket).context("listing the interfaces")?;
        let names = resolve_names(&self.owned, &self.indices, &links);
        self.reconcile_forwarding_rules(socket, names.keys()).context("updating the routing rules")?;

        let wan_names: Vec<_> =
            names.into_iter().filter(|(_, is_lan)| !is_lan).map(|(name, _)| name).collect();
        let wan_links: Vec<_> = links.iter().filter(|link| wan_names.contains(&link.name)).collect();
        let filter = AdvertisementFilter::new(&self.node)?;
        let rule_count = filter.count_rules(socket).context("listing the nftables rules")?;
        if self.filtered_names.as_ref() != Some(&wan_names) || rule_count != wan_names.len() {
            filter.replace_rules(socket, &wan_names).context("updating the nftables rules")?;
            // While the filter is intact the host learns nothing, so large routing tables are rarely dumped.
            self.filtered_names = None;
            remove_learnt_settings(socket, &wan_links).context("removing learnt addresses and routes")?;
            self.filtered_names = Some(wan_names);
        }
        Ok(())
    }

    fn reconcile_forwarding_rules<'a>(
        &self,
        socket: &mut NetlinkSocket,
        names: impl Iterator<Item = &'a String>,
    ) -> anyhow::Result<()> {
        let required: BTreeSet<_> =
            names.flat_map(|name| ForwardingRule::build_pair(&self.node, name)).collect();
        let installed = ForwardingRule::list_installed(socket, &self.node)?;
        let mut added_names = BTreeSet::new();
        for rule in required.difference(&installed) {
            if rule.install(socket)? && added_names.insert(&rule.interface) {
                log::info!("the kernel no longer forwards packets from {}", rule.interface);
            }
        }
        installed.difference(&required).try_for_each(|rule| rule.remove(socket))
    }
}
