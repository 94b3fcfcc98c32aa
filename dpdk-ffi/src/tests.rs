//! Tests on DPDK's own drivers.

use std::collections::VecDeque;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use etherparse::PacketBuilder;
use etherparse::checksum::Sum16BitWords;

use crate::{Burst, Eal, Pool, Port, PortConfig, ProbedDevice, Queues, RxQueue, TxQueue};

/// The environment variable that passes the device arguments to a child process.
const DEVICE_VARIABLE: &str = "BRAID_TEST_DEVICE";

static DPDK: LazyLock<(Eal, Pool)> = LazyLock::new(|| {
    let arguments = "test --no-huge -m 128 --no-pci --no-shconf --no-telemetry";
    let eal = Eal::init(&Vec::from_iter(arguments.split(' ').map(String::from))).unwrap();
    (eal, Pool::new(eal, "test", 8191, 2048, None).unwrap())
});

fn open_port(devargs: &str) -> (Port, RxQueue, TxQueue) {
    open_port_with_pool(devargs, DPDK.1)
}

fn open_port_with_pool(devargs: &str, pool: Pool) -> (Port, RxQueue, TxQueue) {
    let (port, mut queues) = open_device(devargs, pool);
    let (rx, tx) = queues.pairs.remove(0);
    (port, rx, tx)
}

fn open_device(devargs: &str, pool: Pool) -> (Port, Queues) {
    static PROBE_LOCK: Mutex<()> = Mutex::new(());
    let _guard = PROBE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let config = PortConfig {
        mtu: 1500,
        rx_descriptors: 300,
        tx_descriptors: 300,
        queue_count: 1,
        extra_tx_queue_count: 3,
        udp_checksum: true,
        promiscuous: false,
    };
    ProbedDevice::new(DPDK.0, devargs).unwrap().open(config, pool).unwrap()
}

fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start_time.elapsed() < Duration::from_secs(120), "timed out after 120 s");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A child process that echoes every frame on a device, until it is dropped.
struct EchoProcess(Child);

impl EchoProcess {
    fn spawn(devargs: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "tests::echo_frames"]).env(DEVICE_VARIABLE, devargs);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for EchoProcess {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "a child process of other tests"]
fn echo_frames() {
    let Ok(devargs) = env::var(DEVICE_VARIABLE) else { return };
    let ((mut port, mut rx, mut tx), mut burst) = (open_port(&devargs), Burst::default());
    port.start().unwrap();
    let parent = thread::spawn(|| io::stdin().lines().count());
    wait_until(|| {
        rx.receive_burst(&mut burst, 32);
        burst.iter().for_each(|frame| tx.send_or_drop(DPDK.1.allocate_copy(frame).unwrap()));
        burst.free();
        parent.is_finished().then_some(())
    });
}

#[test]
fn without_hugepages_mbufs_have_addresses_that_a_device_can_use() {
    let mbuf = DPDK.1.allocate_copy(&[]).unwrap();
    assert_eq!(mbuf.header().buf_iova, mbuf.header().buf_addr as u64);
}

#[test]
fn a_device_provides_extra_transmit_queues_only_if_they_work() {
    let memif = format!("net_memif1,role=server,socket=/braid-queues-{}", std::process::id());
    let cases = [
        ("net_null1", 3),
        ("net_pcap0,tx_pcap=/dev/null", 0),
        ("net_pcap1,tx_pcap=/dev/null,tx_pcap=/dev/null", 1),
        ("net_ring0", 0),
        (&memif, 0),
    ];
    for (devargs, expected_count) in cases {
        let (_port, queues) = open_device(devargs, DPDK.1);
        assert_eq!((queues.pairs.len(), queues.extra_tx.len()), (1, expected_count), "{devargs}");
    }
}

#[test]
fn a_port_reports_an_mtu_that_is_lower_than_requested() {
    let (port, ..) = open_port("net_null2");
    assert_eq!(port.get_mtu(), None);
    port.lower_mtu(1460);
    assert_eq!(port.get_mtu(), Some(1460));
}

#[test]
fn a_memif_client_reconnects_to_a_new_server_while_it_is_polled() {
    let socket = format!("socket=/braid-test-{}", std::process::id());
    let (mut port, mut rx, mut tx) = open_port(&format!("net_memif0,{socket}"));
    for generation in 0..3 {
        let server = EchoProcess::spawn(&format!("net_memif0,role=server,{socket}"));
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                wait_until(|| {
                    let mut burst = Burst::default();
                    tx.send_or_drop(DPDK.1.allocate_copy(&[generation; 60]).unwrap());
                    rx.receive_burst(&mut burst, 32);
                    burst.iter().any(|frame| **frame == [generation; 60]).then_some(())
                });
            });
            wait_until(|| (port.start().is_ok() && worker.is_finished()).then_some(()));
        });
        // The server disconnects while bursts run back to back.
        thread::scope(|scope| {
            let disconnect = scope.spawn(move || drop(server));
            let (deadline, mut burst) = (Instant::now() + Duration::from_secs(120), Burst::default());
            while !disconnect.is_finished() || port.has_carrier() {
                assert!(Instant::now() < deadline, "the client still has carrier");
                tx.send_or_drop(DPDK.1.allocate_copy(&[generation; 60]).unwrap());
                rx.receive_burst(&mut burst, 32);
                burst.free();
            }
        });
    }
}

#[test]
fn a_device_is_reset_while_it_is_polled_and_no_mbuf_is_lost() {
    let pool = Pool::new(DPDK.0, "resets", 1023, 2048, None).unwrap();
    let (mut port, mut rx, mut tx) = open_port_with_pool("net_null0", pool);
    let (sent_count, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut burst, mut frames) = (Burst::default(), VecDeque::new());
            while !stop.load(Relaxed) {
                rx.receive_burst(&mut burst, 32);
                frames.extend(burst.drain(..));
                sent_count.fetch_add(tx.send_frames(&mut frames), Relaxed);
            }
        });
        let run_reset = |_| {
            let before = sent_count.load(Relaxed);
            port.start().ok()?;
            wait_until(|| (sent_count.load(Relaxed) > before + 64).then_some(()));
            port.request_reset();
            port.start().ok().filter(|()| !port.has_carrier())
        };
        let reset_count = (0..50).map_while(run_reset).count();
        stop.store(true, Relaxed);
        assert_eq!(reset_count, 50);
    });
    assert_eq!(pool.free_count(), 1023);
}

#[test]
fn virtio_receives_the_pseudo_header_sum_for_the_udp_checksum_offload() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("vhost");
    // With `legacy-ol-flags`, the driver does not modify the checksum.
    let _host = EchoProcess::spawn(&format!("net_vhost0,legacy-ol-flags=1,iface={}", socket.display()));
    wait_until(|| socket.exists().then_some(()));
    let (mut port, mut rx, mut tx) = open_port(&format!("net_virtio_user0,path={}", socket.display()));
    port.start().unwrap();
    assert!(port.has_udp_checksum_offload());

    let mut expected = Vec::new();
    let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9).udp(1, 2);
    builder.write(&mut expected, b"odd length!").unwrap();
    let echoed = wait_until(|| {
        let (mut frame, mut burst) = (DPDK.1.allocate_copy(&expected).unwrap(), Burst::default());
        frame[60..62].fill(0);
        frame.request_udp_checksum(true);
        tx.send_or_drop(frame);
        rx.receive_burst(&mut burst, 32);
        burst.pop()
    });
    // A device sums the UDP header and payload as they are.
    let sum = Sum16BitWords::new().add_slice(&echoed[54..]).ones_complement();
    assert_eq!(sum.to_ne_bytes(), expected[60..62]);
}
