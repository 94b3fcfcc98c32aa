//! Two workers without devices, whose WAN ports are connected by the test, in simulated time.

use super::*;
use crate::tables::routes::Target;
use crate::testing::*;

fn create_worker(snapshot: Snapshot, rings: &NodeRings) -> Worker<'_> {
    rings.send_command(0, Command::InstallPath(Box::new(create_path_install())));
    Worker::new(create_worker_config(snapshot), rings)
}

#[test]
fn a_packet_crosses_a_tunnel_from_lan_to_lan() {
    let rings = [create_rings(1), create_rings(1)];
    let routes = [("0.0.0.0/0", get_lan_target()), ("10.0.0.0/24", Target::Peer(get_peer()))];
    let far_snapshot = Snapshot { routes: create_routes(routes), ..create_snapshot() };
    let mut workers = [create_worker(create_snapshot(), &rings[0]), create_worker(far_snapshot, &rings[1])];
    for time in 0..200 {
        if time == 100 {
            workers[0].inject_frame(
                Origin::Port(LAN),
                create_mbuf(&build_udp_frame("10.0.0.9", PEER_HOST, 9, b"payload")),
            );
        }
        for worker in &mut workers {
            assert!(worker.poll_once(Instant::ZERO + Duration::from_millis(time)).is_continue());
        }
        for side in 0..2 {
            for frame in take_transmitted(&mut workers[side].output, WAN) {
                workers[1 - side].inject_frame(Origin::Port(WAN), create_mbuf(&reflect_frame(&frame)));
            }
        }
    }
    let delivered = take_transmitted(&mut workers[1].output, LAN);
    let expected = build_udp_frame("10.0.0.9", PEER_HOST, 7, b"payload");
    assert_eq!(Vec::from_iter(delivered.iter().map(|frame| &frame[12..])), [&expected[12..]]);
    assert!(
        workers
            .iter_mut()
            .all(|worker| worker.create_report().is_drained && list_drops(&mut worker.output).is_empty())
    );
}
