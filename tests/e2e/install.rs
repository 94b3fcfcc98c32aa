//! The package, its service, and `braid init`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use braid_bench::lab::{Node, RIGHT, RIGHT6, Transfer};
use braid_config::{Config, Device};

use crate::support::*;

/// Runs `command`, which must succeed, and returns its stdout and stderr.
fn get_output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{command:?} failed:\n{text}");
    Ok(text)
}

#[test]
fn package_contains_a_valid_unit_manual_and_examples() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let fast_build_env = [("DEB_BUILD_OPTIONS", "noautodbgsym"), ("DPKG_DEB_COMPRESSOR_TYPE", "none")];
    get_output(
        create_command(get_repository_path("packaging/deb.sh"))
            .arg(get_program_path())
            .arg(directory.path())
            .envs(fast_build_env),
    )?;
    let sh = |script: &str| get_output(create_command("sh").args(["-ec", script]).current_dir(&directory));
    let depends = sh("dpkg-deb --extract braid_*.deb .; dpkg-deb --field braid_*.deb Depends")?;
    ["librte-eal", "librte-meta-net", "librte-meta-mempool"]
        .iter()
        .for_each(|name| assert_contains(&depends, name));

    // `systemd-analyze verify` only warns about some errors, so its output must not mention this unit.
    let verify = "sed s,/usr/bin/braid,$PWD/usr/bin/braid, $(find lib usr/lib -name braid.service 2>/dev/null) >braid.service
        MANPATH=$PWD/usr/share/man systemd-analyze verify --recursive-errors=no ./braid.service";
    let warnings = sh(verify)?;
    assert!(!warnings.contains("braid.service"), "{warnings}");
    sh("systemd-analyze security --offline=yes --threshold=35 ./braid.service")?;

    let prerm = sh("dpkg-deb --info braid_*.deb prerm")?;
    let (before_cleanup, _) = prerm.split_once("braid cleanup /etc/braid/braid.toml").unwrap();
    assert_contains(before_cleanup, "deb-systemd-invoke stop");

    assert_contains(&sh("zcat usr/share/man/man1/braid-init.1.gz")?, "branch\\-wan");
    let complete = "source usr/share/bash-completion/completions/braid
        COMP_WORDS=(braid doc) COMP_CWORD=1; _braid braid doc braid; echo $COMPREPLY";
    assert_eq!(sh(&format!("bash -c '{complete}'"))?, "doctor\n");
    assert_contains(&sh("usr/bin/braid check usr/share/doc/braid/examples/replay/router.toml")?, "is valid");
    Ok(())
}

/// Runs `braid init`. Each of `flags` overrides the default of the same name.
fn run_init(directory: &Path, flags: &[(&str, &str)]) -> Result<CommandOutput> {
    let default_flags = [
        ("--branch-lan", "lan0 192.168.1.1/24 fd00:1::1/64"),
        ("--branch-wan", "wan0 10.1.0.1/24 via 10.1.0.2"),
        ("--hub-lan", "lan0 192.168.2.1/24 fd00:2::1/64"),
        ("--hub-wan", "wan0 10.200.0.2/24 via 10.200.0.1 fd00:200::2/64 via fd00:200::1"),
    ];
    let remaining_flags =
        default_flags.iter().filter(|(name, _)| flags.iter().all(|(overridden, _)| overridden != name));
    run_braid(
        "init",
        directory,
        &remaining_flags.chain(flags).flat_map(|&(name, value)| [name, value]).collect::<Vec<_>>(),
    )
}

#[test]
fn init_configs_bond_both_links() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4), (20.0, 8)])?;
        let wans = ["wan0 10.1.0.1/24 via 10.1.0.2 name fibre", "wan1 fd00:101::1/64 via fd00:101::2"];
        let run = run_init(Path::new("/run/sites"), &wans.map(|wan| ("--branch-wan", wan)))?;
        assert_eq!(run.exit_code, Some(0), "{}", run.stderr);
        let mut branch =
            Node::start(get_program_path(), &sites.branch, Path::new("/run/sites/branch/braid.toml"))?;
        let _hub = Node::start(get_program_path(), &sites.hub, Path::new("/run/sites/hub/braid.toml"))?;
        let status = branch.wait_for_paths(2)?;
        assert!(find_path(&status, "fibre").is_some() && find_path(&status, "wan2").is_some());

        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        (0..2).try_for_each(|link| wait_for_link(&sites.links, link, &transfer))?;
        transfer.finish()?;
        assert_contains(&send_ping(&sites.left, RIGHT6)?, " 1 received");
        Ok(())
    })
}

#[test]
fn init_escapes_strings_and_writes_private_key_files() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let device = r#"net_tap0,iface="a\'#]"#;
    let lan = format!("{device} 192.168.2.1/24 name a.b");
    let run = run_init(directory.path(), &[("--hub-lan", &lan), ("--hub-name", "hub.example")])?;
    assert_eq!(run.exit_code, Some(0), "{}", run.stderr);
    let hub = Config::load(&directory.path().join("hub.example/braid.toml"))?;
    assert_eq!(
        (&*hub.ports[1].name, &hub.ports[1].hardware.device),
        ("a.b", &Device::Virtual(device.into()))
    );
    let key = directory.path().join("hub.example/hub.example.key");
    assert_eq!(key.metadata()?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[test]
fn init_supports_dhcp_vlans_and_a_shared_nic() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let flags = [
        ("--branch-wan", "eth2 vlan 7 dhcp"),
        ("--branch-wan", "eth2 vlan 8 slaac"),
        ("--hub-wan", "eth0 shared"),
        ("--hub-host", "hub.example.net"),
        ("--listen", "443"),
    ];
    let run = run_init(directory.path(), &flags)?;
    assert_eq!(run.exit_code, Some(0), "{}", run.stderr);
    let [branch, hub] = ["branch", "hub"].map(|name| directory.path().join(name).join("braid.toml"));
    assert_eq!(fs::read_to_string(&branch)?.matches("remote = \"hub.example.net:443\"").count(), 2);
    let (branch, hub) = (Config::load(&branch)?.ports, Config::load(&hub)?.ports);
    assert!(branch[0].uplink.dhcp && branch[1].uplink.slaac && hub[0].attachment.shared);
    assert_eq!(
        (branch[0].attachment.vlan, branch[1].attachment.vlan, hub[0].listen),
        (Some(7), Some(8), Some(443))
    );
    Ok(())
}

#[test]
fn init_is_atomic() -> Result<()> {
    let directory = tempfile::tempdir()?;
    for (flag, code, expected_text) in [
        (("--branch-wan", "wan0"), 2, "it has no address"),
        (("--branch-wan", "wan0 10.1.0.1"), 2, "is not an address with a prefix length"),
        (("--branch-wan", "wan0 dchp"), 2, "unknown word"),
        (("--branch-wan", "wan0 10.1.0.1/24"), 2, "has no way to 10.200.0.2"),
        (("--hub-wan", "lan0 10.200.0.2/24"), 2, "is already the device of"),
        (("--hub-wan", "eth0 shared"), 1, "--hub-host"),
        (("--hub-host", "hub\"\n[dpdk]"), 2, "nothing was written"),
        (("--hub-name", "../hub"), 2, "is not a name"),
        (("--hub-name", "branch"), 1, "both nodes are called branch"),
    ] {
        let run = run_init(directory.path(), &[flag])?;
        assert_contains(&run.stderr, expected_text);
        assert_eq!((run.exit_code, fs::read_dir(&directory)?.count()), (Some(code), 0), "{flag:?}");
    }

    let existing_file = directory.path().join("hub/braid.toml");
    fs::create_dir(directory.path().join("hub"))?;
    fs::write(&existing_file, "precious")?;
    assert_contains(&run_init(directory.path(), &[])?.stderr, "hub exists");
    assert_eq!(
        (fs::read_to_string(existing_file)?.as_str(), fs::read_dir(&directory)?.count()),
        ("precious", 1)
    );
    Ok(())
}
