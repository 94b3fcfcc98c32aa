//! The kernel's interfaces, and those of them that can receive a port's frames.

use std::collections::{BTreeMap, HashMap};

use netlink_bindings::rt_link::{Ifinfomsg, LinkinfoDataMsg, Request};
use netlink_socket2::NetlinkSocket;

use super::ownership::OwnedInterface;

/// A kernel interface.
#[derive(Debug, Clone, Default)]
pub(super) struct Link {
    pub index: u32,
    pub name: String,
    /// The index of the bridge, bond or VRF that it belongs to.
    pub master: Option<u32>,
    /// The parent's index and the VLAN ID, for a VLAN interface.
    pub vlan: Option<(u32, u16)>,
}

pub(super) fn list_links(socket: &mut NetlinkSocket) -> anyhow::Result<Vec<Link>> {
    let request = Request::new().op_getlink_dump(&Ifinfomsg::new());
    let (mut replies, mut links) = (socket.request(&request)?, Vec::new());
    while let Some((header, attributes)) = replies.recv().transpose()? {
        let vlan_id = match attributes.get_linkinfo().and_then(|info| info.get_data()) {
            Ok(LinkinfoDataMsg::Vlan(vlan)) => vlan.get_id().ok(),
            _ => None,
        };
        let is_parent_local = attributes.get_link_netnsid().is_err();
        links.push(Link {
            index: header.ifi_index.cast_unsigned(),
            name: attributes.get_ifname()?.to_string_lossy().into_owned(),
            master: attributes.get_master().ok(),
            vlan: attributes.get_link().ok().filter(|_| is_parent_local).zip(vlan_id),
        });
    }
    Ok(links)
}

/// Maps the name of each interface to isolate to whether it is a LAN's.
///
/// That is every configured name, present or not, and the names under which the kernel receives the same
/// frames: the current name of the link in `indices`, the VLAN interface with a port's ID, and their masters.
pub(super) fn resolve_names(
    owned: &[OwnedInterface],
    indices: &HashMap<String, u32>,
    links: &[Link],
) -> BTreeMap<String, bool> {
    let mut names = BTreeMap::new();
    let mut insert = |name: &str, is_lan| *names.entry(name.to_owned()).or_insert(true) &= is_lan;
    let find_link = |index: u32| links.iter().find(|link| link.index == index);
    let list_with_masters = |link| std::iter::successors(link, |link: &&Link| find_link(link.master?));
    for interface in owned {
        // Untagged frames are the untagged port's, if the device has one.
        let untagged = owned.iter().find(|other| other.name == interface.name && other.vlan.is_none());
        let is_untagged_lan = untagged.unwrap_or(interface).is_lan;
        insert(&interface.name, is_untagged_lan);
        // `take` bounds the walk, because a dump is not atomic and could show a cycle.
        let device = indices.get(&interface.name).and_then(|&index| find_link(index));
        for link in list_with_masters(device).take(links.len()) {
            insert(&link.name, is_untagged_lan);
            let vlan =
                interface.vlan.and_then(|id| links.iter().find(|other| other.vlan == Some((link.index, id))));
            list_with_masters(vlan).take(links.len()).for_each(|link| insert(&link.name, interface.is_lan));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ports_vlans_are_isolated_and_each_has_its_ports_role() {
        let build_link = |index, name: &str, master, vlan| Link { index, name: name.into(), master, vlan };
        let links = [
            build_link(1, "renamed", None, None),
            build_link(2, "wan-vlan", Some(4), Some((1, 10))),
            build_link(3, "host-vlan", None, Some((1, 20))),
            build_link(4, "br0", None, None),
            build_link(5, "other-parent", None, Some((9, 10))),
        ];
        let owned = [("trunk", Some(10), false), ("trunk", None, true), ("absent", Some(7), false)]
            .map(|(name, vlan, is_lan)| OwnedInterface { name: name.into(), vlan, is_lan });
        let expected =
            [("absent", false), ("br0", false), ("renamed", true), ("trunk", true), ("wan-vlan", false)];
        assert_eq!(
            resolve_names(&owned, &HashMap::from([("trunk".into(), 1)]), &links),
            expected.map(|(name, is_lan)| (name.to_owned(), is_lan)).into()
        );
    }
}
