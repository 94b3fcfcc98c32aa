//! Keys stay secret, and nonces are used once.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use base64::prelude::*;
use braid_bench::lab::{HUB, Node, RIGHT, Transfer};
use braid_transport::{KeyId, SchedulerKind};

use crate::support::*;

/// Whether `bytes` occur in the writable memory of `node`, excluding its main thread's stack.
fn has_in_memory(node: &Node, bytes: &[u8]) -> Result<bool> {
    let memory = File::open(format!("/proc/{}/mem", node.pid()))?;
    let maps = fs::read_to_string(format!("/proc/{}/maps", node.pid()))?;
    let read_area = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let mut area = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut area, start).ok().map(|()| area)
    };
    let areas = maps.lines().filter(|line| line.contains(" rw-p ") && !line.ends_with("[stack]"));
    Ok(areas.filter_map(read_area).any(|area| contains_bytes(&area, bytes)))
}

#[test]
fn a_private_key_is_never_output_and_is_zeroized_when_it_is_replaced() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        append_to_file(&sites.branch_config, "[metrics]\n")?;
        let text = fs::read_to_string("/run/branch.key")?.trim().to_owned();
        let raw = BASE64_STANDARD.decode(&text)?;
        fs::write(
            "/run/verbose",
            format!("#!/bin/sh\nBRAID_LOG=trace exec {} \"$@\"", get_program_path().display()),
        )?;
        sites.branch.run_script("chmod +x /run/verbose")?;
        let mut branch = Node::start(Path::new("/run/verbose"), &sites.branch, &sites.branch_config)?;
        branch.wait_until(|_| true)?;
        let mut capture = Command::new(get_program_path());
        capture.arg("capture").arg(&sites.branch_config).args(["-p", "w0", "-c", "20"]);
        let capture = std::thread::spawn(move || capture.output());
        let _hub = sites.start_hub()?;
        branch.wait_for_paths(1)?;
        let outputs = [
            capture.join().unwrap()?.stdout,
            branch.read_log().into(),
            run_braid("status", &sites.branch_config, &["--json"])?.stdout.into(),
            run_braid("check", &sites.branch_config, &[])?.stdout.into(),
            send_http_get(&sites.branch, "127.0.0.1:9747", "/metrics")?.into(),
        ];
        // X25519 changes the first and last byte.
        let (middle, listed) = (&raw[1..31], format!("{:?}", &raw[1..9]).replace(['[', ']'], ""));
        let hex: String = middle.iter().map(|byte| format!("{byte:02x}")).collect();
        for output in outputs {
            let forms = [text.as_bytes(), middle, listed.as_bytes(), hex.as_bytes()];
            assert!(!output.is_empty() && !forms.iter().any(|form| contains_bytes(&output, form)));
        }

        assert_eq!(
            [has_in_memory(&branch, &raw[16..31])?, has_in_memory(&branch, &text.as_bytes()[22..])?],
            [true, false]
        );
        generate_key(Path::new("/run/new.key"))?;
        replace_in_file(&sites.branch_config, "branch.key", "new.key")?;
        reload_node(&branch)?;
        assert!(!has_in_memory(&branch, &raw[16..31])?);
        Ok(())
    })
}

/// Under one key and nonce, two datagrams that start alike would have the same ciphertext.
#[test]
fn rekeys_lose_nothing_and_no_nonce_repeats_across_them_reopened_paths_and_restarts() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(10.0, 10)])?;
        let sniffer = Sniffer::start(&sites.isp, "hub")?;
        replace_in_file(&sites.branch_config, "[peer.hub]", "[peer.hub]\nscheduler = 'ecf'")?;
        let [mut branch, mut hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        // New settings go in a handshake, which is a rekey.
        for [old, new] in
            [[SchedulerKind::Ecf, SchedulerKind::MinRtt], [SchedulerKind::MinRtt, SchedulerKind::Ecf]]
                .repeat(4)
        {
            replace_in_file(&sites.branch_config, &old.to_string(), &new.to_string())?;
            reload_node(&branch)?;
            hub.wait_until(|status| status.peers[0].scheduler == Some(new))?;
            transfer.wait_for_bytes(MEGABYTE / 4)?;
        }
        for status in [branch.get_status()?, hub.get_status()?] {
            assert_eq!(
                ["unknown_key", "forged", "replayed", "expired"].map(|cause| status.drops[cause]),
                [0; 4]
            );
        }
        transfer.finish()?;
        for [old, new] in [[HUB, "10.200.0.2:9"], ["10.200.0.2:9", HUB]].repeat(2) {
            replace_in_file(&sites.branch_config, old, new)?;
            reload_node(&branch)?;
            branch.wait_for_paths((new == HUB).into())?;
        }
        let first_run = sniffer.datagrams();
        for _ in 0..2 {
            drop((branch, hub));
            [branch, hub] = sites.start_nodes(1)?;
        }

        let parse_datagram =
            |(port, bytes): (u16, Vec<u8>)| Some((port == 47_200, KeyId::from_datagram(&bytes)?, bytes));
        let (mut last, mut keys) = (HashMap::new(), HashSet::new());
        for (to_hub, key, bytes) in first_run.into_iter().filter_map(parse_datagram) {
            let number = bytes[4..8].to_vec();
            assert!(
                last.insert((to_hub, key.path()), number.clone()) < Some(number),
                "a path's packet number decreased"
            );
            keys.insert((to_hub, key));
        }
        assert!(keys.len() >= 16, "{} keys", keys.len());
        // A run starts with the same frames under the same numbers, so only new keys make these differ.
        let all: Vec<_> = sniffer
            .datagrams()
            .into_iter()
            .filter_map(parse_datagram)
            .map(|(_, _, bytes)| bytes[4..24].to_vec())
            .collect();
        assert!(all.iter().filter(|start| start[..4] == [0; 4]).count() >= 6);
        assert_eq!(HashSet::<_>::from_iter(&all).len(), all.len());
        Ok(())
    })
}
