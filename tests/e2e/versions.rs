//! A peer with another protocol version is reported, and does not affect the others.

use std::time::Duration;

use anyhow::{Result, bail};
use braid_transport::handshake::{Message, VERSION};

use crate::spoke::Spoke;
use crate::support::*;

#[test]
fn another_version_is_shown_in_status_and_log_and_only_a_later_one_gets_a_response() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let spoke = Spoke::create_many(&sites, 1, true)?.remove(0);
        let [_branch, mut hub] = sites.start_nodes(1)?;
        spoke.socket.set_read_timeout(Some(Duration::from_secs(30)))?;

        let mut report_version = |version: u8, hint: &str| {
            let noise = spoke.send_initiation_payload(&[version, 0xff])?;
            let reason = format!("it uses protocol version {version}, and this node version {VERSION}");
            hub.wait_until(|status| {
                status.peers[0].up && status.peers[1].format_summary() == format!("down: {reason}")
            })?;
            assert_contains(&run_braid("status", &sites.hub_config, &[])?.stdout, &reason);
            assert_contains(&run_braid("status", &sites.hub_config, &["--json"])?.stdout, &reason);
            assert_contains(&hub.read_log(), &format!("peer s0: {reason}; {hint}"));
            anyhow::Ok(noise)
        };
        report_version(VERSION - 1, "upgrade the peer")?;
        let mut noise = report_version(VERSION + 1, "upgrade this node")?;

        // A reply to the earlier version would be first in the socket's queue.
        let mut reply = [0; 2048];
        let len = spoke.socket.recv(&mut reply)?;
        let Some(Message::VersionResponse { noise: ciphertext, .. }) = Message::parse(&reply[..len]) else {
            bail!("expected a version response, got {:?}", &reply[..len]);
        };
        assert_eq!(noise.read_message(ciphertext), Some(vec![VERSION]));

        spoke.open_path(0, 50)?;
        assert!(!run_braid("status", &sites.hub_config, &[])?.stdout.contains("protocol version"));
        Ok(())
    })
}
