//! Whether the kernel can be kept from routing each port's frames.

use super::report::Finding;
use crate::host;
use braid_config::Port;

pub(super) fn check_port(port: &Port) -> impl Iterator<Item = Finding> {
    host::list_owned_interfaces(port).into_iter().map(|interface| {
        let filter = if interface.is_lan { "" } else { " or accept router advertisements on it" };
        let description =
            format!("after a start, the kernel does not forward from {}{filter}", interface.name);
        host::require_privileges().map(|()| description).into()
    })
}
