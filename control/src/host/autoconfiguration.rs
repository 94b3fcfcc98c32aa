//! Removes the IPv6 addresses and routes that the host learnt while no filter was installed, as during boot.

use std::io;

use netlink_bindings::{rt_addr, rt_route};
use netlink_socket2::{NetlinkSocket, ReplyError};
use nix::libc::{AF_INET6, EADDRNOTAVAIL, ESRCH, IFA_F_PERMANENT, RTPROT_KERNEL};

use super::links::Link;

/// The protocol of a route from a router advertisement, in `linux/rtnetlink.h`.
const RTPROT_RA: u8 = 9;

/// Removes the learnt addresses and routes of `links`. Static ones stay.
pub(super) fn remove_learnt_settings(socket: &mut NetlinkSocket, links: &[&Link]) -> anyhow::Result<()> {
    remove_addresses(socket, links)?;
    remove_routes(socket, links)
}

fn find_name<'a>(links: &[&'a Link], index: u32) -> Option<&'a str> {
    links.iter().find(|link| link.index == index).map(|link| link.name.as_str())
}

fn remove_addresses(socket: &mut NetlinkSocket, links: &[&Link]) -> anyhow::Result<()> {
    let filter = rt_addr::Ifaddrmsg { ifa_family: AF_INET6 as u8, ..Default::default() };
    let request = rt_addr::Request::new().op_getaddr_dump(&filter);
    let (mut replies, mut learnt) = (socket.request(&request)?, Vec::new());
    while let Some((header, attributes)) = replies.recv().transpose()? {
        if header.ifa_family == filter.ifa_family
            && u32::from(header.ifa_flags) & IFA_F_PERMANENT == 0
            && let Some(name) = find_name(links, header.ifa_index)
        {
            learnt.push((header, attributes.get_address()?, name));
        }
    }
    for (header, address, name) in learnt {
        let mut request = rt_addr::Request::new().op_deladdr_do(&header);
        request.encode().push_address(address);
        ignore_absent(socket.request(&request)?.recv_ack())?;
        log::warn!("removed the address {address} that the host had learnt on {name}, which is not shared");
    }
    Ok(())
}

fn remove_routes(socket: &mut NetlinkSocket, links: &[&Link]) -> anyhow::Result<()> {
    let filter = rt_route::Rtmsg { rtm_family: AF_INET6 as u8, ..Default::default() };
    let request = rt_route::Request::new().op_getroute_dump(&filter);
    let (mut replies, mut deletions) = (socket.request(&request)?, Vec::new());
    while let Some((header, attributes)) = replies.recv().transpose()? {
        // The kernel files an advertised on-link prefix under its own protocol, with a lifetime.
        let has_lifetime = attributes.get_cacheinfo().is_ok_and(|info| info.rta_expires != 0);
        if header.rtm_family == filter.rtm_family
            && (header.rtm_protocol == RTPROT_RA || header.rtm_protocol == RTPROT_KERNEL && has_lifetime)
            && let Ok(index) = attributes.get_oif()
            && let Some(name) = find_name(links, index)
        {
            let mut request =
                rt_route::Request::new().op_delroute_do(&rt_route::Rtmsg { rtm_flags: 0, ..header });
            request.encode().push_oif(index).push_table(attributes.get_table()?);
            if let Ok(destination) = attributes.get_dst() {
                request.encode().push_dst(destination);
            }
            if let Ok(gateway) = attributes.get_gateway() {
                request.encode().push_gateway(gateway);
            }
            deletions.push((request, name));
        }
    }
    for (request, name) in deletions {
        ignore_absent(socket.request(&request)?.recv_ack())?;
        log::warn!("removed an IPv6 route that the host had learnt on {name}, which is not shared");
    }
    Ok(())
}

/// An address or route can expire between the dump and its deletion.
fn ignore_absent(result: Result<(), ReplyError>) -> io::Result<()> {
    match result {
        Err(error) if !matches!(error.as_io_error().raw_os_error(), Some(EADDRNOTAVAIL | ESRCH)) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}
