//! `braid doctor` and startup failures, on a server with a mock /sys and /dev.

use std::fs;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use braid_control::hardware::get_cpu_affinity;

use crate::support::*;

const CONFIG: &str = "/run/node.toml";
/// A command prefix that drops every capability, as a hardened service does.
const WITHOUT_CAPABILITIES: &str = "setpriv --bounding-set=-all --inh-caps=-all";

/// Mocks a configured server: an Intel X710 on vfio-pci, and 512 MB of hugepages. It ends in the NIC's sysfs
/// directory.
const SETUP_SCRIPT: &str = "
    mount -t tmpfs tmpfs /sys
    mkdir -p /run/dev; mount -t tmpfs tmpfs /run/dev
    mkdir /run/dev/vfio; touch /run/dev/null /run/dev/vfio/vfio /run/dev/vfio/7
    mount --bind /dev/null /run/dev/null; mount --rbind /run/dev /dev
    pages() { mkdir -p $1/hugepages/hugepages-2048kB; (cd $1/hugepages/*; echo $2 >nr_hugepages; echo $3 >free_hugepages); }
    pages /sys/kernel/mm 256 256
    mkdir -p /sys/kernel/iommu_groups/7/devices/0000:3b:00.0 /sys/bus/pci/devices/0000:3b:00.0
    cd /sys/bus/pci/devices/0000:3b:00.0
    echo 0x020000 >class; echo 0x8086 >vendor; echo 0x1572 >device; echo 0 >numa_node
    ln -s /sys/kernel/iommu_groups/7 iommu_group
    bind() { ln -sfn /sys/bus/pci/drivers/$1 driver; }
    bind vfio-pci
";
const MELLANOX: &str = "echo 0x15b3 >vendor; echo 0x1017 >device";
const MANA: &str = "echo 0x1414 >vendor; echo 0x00ba >device";
/// An Intel E810, on a machine with no firmware files.
const ICE: &str = "echo 0x1592 >device; [ ! -d /lib/firmware ] || mount -t tmpfs tmpfs /lib/firmware";
const VMBUS_UUID: &str = "635a7ae3-091e-4410-ad59-667c4f8c04c3";

fn write_config(device: &str, extra: &str) -> Result<()> {
    let port = format!("[wan.fibre]\ndevice = '{device}'\naddresses = ['192.0.2.2/24']");
    Ok(fs::write(CONFIG, format!("[node]\nname = 'node'\n{port}\n{extra}"))?)
}

/// Runs braid's `command` under `wrapper` on the mock server, after the script `change`.
fn run_after_change(change: &str, wrapper: &str, command: &str) -> Result<CommandOutput> {
    let script = format!(
        "{SETUP_SCRIPT}\n{change}\nmount -o remount,ro /sys; exec {wrapper} \"$0\" {command} {CONFIG}"
    );
    let output =
        create_command("unshare").args(["--mount", "sh", "-ec", &script]).arg(get_program_path()).output()?;
    let [out, err] = [output.stdout, output.stderr].map(String::from_utf8);
    Ok(CommandOutput { exit_code: output.status.code(), stdout: out?, stderr: err? })
}

/// Asserts the exit `code`, and that the report contains each of `expected_text`.
#[track_caller]
fn assert_report(run: &CommandOutput, code: i32, expected_text: &[&str]) {
    assert_eq!(run.exit_code, Some(code), "{}{}", run.stdout, run.stderr);
    expected_text.iter().for_each(|text| assert_contains(&run.stdout, text));
}

#[test]
fn doctor_and_failed_start_report_the_same_cause_and_hint() -> Result<()> {
    run_isolated(|| {
        write_config("3b:00.0", "")?;
        let shared_iommu_group =
            "mkdir iommu_group/devices/0000:3b:00.1 ../0000:3b:00.1; cd ../0000:3b:00.1; bind i40e";
        for (change, wrapper, reason, hint) in [
            ("rm -r $PWD; cd /", "", "there is no PCI device 0000:3b:00.0", "lspci"),
            ("echo 0x010802 >class", "", "is not a network controller", "lspci"),
            ("bind i40e; mkdir -p net/eth2", "", "the kernel's i40e as eth2", "set-override 0000:3b:00.0"),
            ("rm driver", "", "has no driver", "set-override 0000:3b:00.0 vfio-pci"),
            ("bind i40e; rm iommu_group", "", "is behind no IOMMU", "intel_iommu=on"),
            (shared_iommu_group, "", "shares IOMMU group 7 with 0000:3b:00.1", "bind 0000:3b:00.1"),
            ("pages /sys/kernel/mm 0 0", "", "and 0 MB are free", "vm.nr_hugepages=64"),
            ("pages /sys/kernel/mm 256 6", "", "and 12 MB are free", "vm.nr_hugepages=314"),
            ("chmod 0 /dev/vfio/7", WITHOUT_CAPABILITIES, "may not open /dev/vfio/7", "as root"),
            ("ulimit -l 64", WITHOUT_CAPABILITIES, "must be locked", "ulimit -l"),
            ("touch /dev/vfio/noiommu-7", WITHOUT_CAPABILITIES, "CAP_SYS_RAWIO", "CapabilityBoundingSet"),
            (MELLANOX, "", "only through its kernel driver", "unset-override"),
            (&format!("{MELLANOX}; bind mlx5_core"), "", "has no verbs device", "mlx5_ib"),
            (MANA, "", "is a MANA NIC", "unset-override"),
            (&format!("{MANA}; bind mana; rm iommu_group"), "", "has no verbs device", "mana_ib"),
            (ICE, "", "needs the DDP firmware", "firmware-intel-misc"),
            ("bind uio_pci_generic", WITHOUT_CAPABILITIES, "needs CAP_SYS_ADMIN", "DeviceAllow=char-uio"),
        ] {
            let doctor = run_after_change(change, wrapper, "doctor")?;
            assert_report(&doctor, 1, &["FAULT", reason, hint]);
            let start = run_after_change(change, wrapper, "run")?;
            assert_eq!((start.exit_code, start.stderr.lines().count()), (Some(1), 1), "{}", start.stderr);
            [reason, hint].iter().for_each(|expected_text| assert_contains(&start.stderr, expected_text));
        }
        Ok(())
    })
}

#[test]
fn doctor_identifies_the_driver_of_each_nic() -> Result<()> {
    run_isolated(|| {
        write_config("0000:3b:00.0", "")?;
        assert_report(
            &run_after_change("", "", "doctor")?,
            0,
            &["IOMMU group 7", "net_i40e", "512 MB of hugepages"],
        );
        let verbs = "mkdir -p infiniband_verbs/uverbs0 /dev/infiniband; touch /dev/infiniband/uverbs0";
        let mellanox =
            run_after_change(&format!("{MELLANOX}; bind mlx5_core; rm iommu_group; {verbs}"), "", "doctor")?;
        assert_report(&mellanox, 0, &["shared with mlx5_core", "mlx5_eth"]);
        assert_report(
            &run_after_change("bind uio_pci_generic", "", "doctor")?,
            0,
            &["warning", "no IOMMU keeps"],
        );
        assert_report(
            &run_after_change("echo 0x2723 >device", "", "doctor")?,
            1,
            &["no driver for a 8086:2723"],
        );
        write_config("net_nonesuch0,key=1", "")?;
        assert_report(
            &run_after_change("", "", "doctor")?,
            1,
            &["no driver for net_nonesuch0", "librte-meta-net"],
        );
        write_config("net_tap0,iface=braid0", "")?;
        assert_report(&run_after_change("", "", "doctor")?, 1, &["its driver, net_tap", "modprobe tun"]);
        Ok(())
    })
}

#[test]
fn doctor_accepts_an_ice_nic_with_firmware_or_in_safe_mode() -> Result<()> {
    run_isolated(|| {
        write_config("0000:3b:00.0", "")?;
        let install_firmware = "mkdir -p /run/firmware/intel/ice/ddp /sys/module/firmware_class/parameters
            touch /run/firmware/intel/ice/ddp/ice.pkg; echo /run/firmware >/sys/module/firmware_class/parameters/path";
        assert_report(
            &run_after_change(&format!("{ICE}; {install_firmware}"), "", "doctor")?,
            0,
            &["net_ice"],
        );
        write_config("0000:3b:00.0", "devargs = 'safe-mode-support=1'")?;
        assert_report(&run_after_change(ICE, "", "doctor")?, 0, &["net_ice"]);
        Ok(())
    })
}

#[test]
fn doctor_reports_uio_as_a_fault_until_the_service_permits_it() -> Result<()> {
    run_isolated(|| {
        write_config("0000:3b:00.0", "")?;
        let expected_text = ["the packaged service forbids UIO", "DeviceAllow=char-uio"];
        let install = format!(
            "bind uio_pci_generic; mount -t tmpfs tmpfs /etc
             mkdir -p /etc/braid /etc/systemd/system/braid.service.d; ln -s {CONFIG} /etc/braid/braid.toml"
        );
        assert_report(&run_after_change("bind uio_pci_generic", "", "doctor")?, 0, &expected_text);
        assert_report(&run_after_change(&install, "", "doctor")?, 1, &expected_text);
        let add_drop_in = "printf '%s\\n' 'CapabilityBoundingSet=CAP_SYS_RAWIO CAP_SYS_ADMIN' 'DeviceAllow=char-uio rw' \\
            ReadWritePaths=/sys/devices >/etc/systemd/system/braid.service.d/override.conf";
        assert_report(
            &run_after_change(&format!("{install}; {add_drop_in}"), "", "doctor")?,
            0,
            &["no IOMMU keeps"],
        );
        Ok(())
    })
}

#[test]
fn a_vmbus_nic_must_exist_and_be_on_uio() -> Result<()> {
    run_isolated(|| {
        write_config(VMBUS_UUID, "")?;
        let add_nic = format!(
            "mkdir -p /sys/bus/vmbus/devices/{VMBUS_UUID}; cd /sys/bus/vmbus/devices/*
             echo {{f8615163-df3e-46c5-913f-f2d2f965ed0e}} >class_id"
        );
        for (change, expected_text) in [
            ("", "there is no VMBus NIC"),
            (
                &format!("{add_nic}; bind hv_netvsc"),
                &format!("driverctl -b vmbus set-override {VMBUS_UUID} uio_hv_generic")[..],
            ),
        ] {
            assert_report(&run_after_change(change, "", "doctor")?, 1, &[expected_text]);
            assert_contains(&run_after_change(change, "", "run")?.stderr, expected_text);
        }
        let report = run_after_change(&format!("{add_nic}; bind uio_hv_generic"), "", "doctor")?;
        assert_report(
            &report,
            0,
            &["is on uio_hv_generic", "net_netvsc", "the packaged service forbids UIO"],
        );
        Ok(())
    })
}

#[test]
fn dpdk_accepts_the_options_for_hyper_v_and_the_users_replacements() -> Result<()> {
    run_isolated(|| {
        write_capture(Path::new("/run/empty.pcap"), &[])?;
        let eal_args =
            "['--no-huge', '-m', '128', '--no-pci', '--file-prefix=other', '--log-level=*netvsc*:debug']";
        write_config("net_pcap0,rx_pcap=/run/empty.pcap", &format!("[dpdk]\neal_args = {eal_args}"))?;
        let script = format!(
            "mount -t tmpfs tmpfs /sys/bus; mkdir -p /sys/bus/vmbus/devices/{VMBUS_UUID}
             BRAID_LOG=debug exec \"$0\" run {CONFIG} --until-drained"
        );
        let output = create_command("unshare")
            .args(["--mount", "sh", "-ec", &script])
            .arg(get_program_path())
            .output()?;
        let log = String::from_utf8(output.stderr)?;
        assert!(output.status.success(), "{log}");
        assert_contains(&log, "ignore=1");
        Ok(())
    })
}

#[test]
fn doctor_checks_numa_locality_of_cores_and_hugepages() -> Result<()> {
    run_isolated(|| {
        let core = get_cpu_affinity()?[0];
        write_config("0000:3b:00.0", &format!("core = {core}"))?;
        let nodes = "/sys/devices/system/node";
        let two_sockets = format!(
            "mkdir -p {nodes}/node0/cpu{core} {nodes}/node1/cpu999; pages {nodes}/node0 256 256; pages {nodes}/node1 0 0"
        );
        let same_node = run_after_change(&two_sockets, "", "doctor")?;
        assert_report(&same_node, 0, &["its worker are on NUMA node 0"]);
        assert!(!same_node.stdout.contains("warning"), "{}", same_node.stdout);
        let other_node = run_after_change(&format!("{two_sockets}; echo 1 >numa_node"), "", "doctor")?;
        assert_report(
            &other_node,
            0,
            &[&format!("core {core} is not"), "from [999]", "write 64 to", "node1/hugepages"],
        );

        append_to_file(Path::new(CONFIG), &format!("\n[dpdk]\nbusy_poll = true\ncontrol_core = {core}"))?;
        assert_report(&run_after_change("", "", "doctor")?, 0, &["a worker that never sleeps"]);
        write_config("0000:3b:00.0", "core = 1023\n[dpdk]\neal_args = ['--no-huge']")?;
        assert_report(
            &run_after_change("", "", "doctor")?,
            1,
            &["core 1023 is not available", "remove --no-huge"],
        );
        Ok(())
    })
}

#[test]
fn doctor_hints_bring_up_a_kernel_interface() -> Result<()> {
    run_isolated(|| {
        write_config("eth1", "")?;
        let host = Host::new(false)?;
        let run_doctor =
            |wrapper| host.enter(|| run_after_change("pages /sys/kernel/mm 0 0", wrapper, "doctor"));
        assert_report(&run_doctor("")?, 0, &["there is no interface eth1", "ordinary memory"]);
        host.run_script("ip link add eth1 type veth; ip address add 192.0.2.2/24 dev eth1")?;
        assert_report(&run_doctor("")?, 0, &["ip link set eth1 up", "the kernel answers for 192.0.2.2"]);
        assert_report(&run_doctor(WITHOUT_CAPABILITIES)?, 1, &["CAP_NET_RAW"]);

        host.run_script("ip link set eth1 up; ip link set veth0 up; ip address flush dev eth1")?;
        let healthy = run_doctor("")?;
        assert!(healthy.stdout.lines().all(|line| line.starts_with("ok ")), "{}", healthy.stdout);
        Node::start(get_program_path(), &host, Path::new(CONFIG))?
            .wait_until(|status| status.ports[0].down.is_none())?;

        write_config("eth1", "driver = 'af-xdp'")?;
        let without_sys_admin = "setpriv --bounding-set=-sys_admin --inh-caps=-all";
        assert_report(&run_doctor(without_sys_admin)?, 1, &["its driver, net_af_xdp", "needs CAP_SYS_ADMIN"]);
        assert_contains(
            &host.enter(|| run_after_change("", without_sys_admin, "run"))?.stderr,
            "AF_XDP needs CAP_SYS_ADMIN",
        );
        Ok(())
    })
}
