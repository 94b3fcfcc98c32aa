//! "Probe or Wait": how long a burst takes when its tail is lost on the first of two paths.

use braid_transport::{ControllerKind, Duration, SchedulerKind, TailLoss};

use super::experiment::{Experiment, Row, with_controller};
use crate::sim::{self, DataLoss, Event, Flow, FlowKind, Link, Scenario};

/// The one-way delays in ms of the lossy path and of the other.
const DELAYS: [[f64; 2]; 5] = [[20.0, 20.0], [20.0, 30.0], [30.0, 20.0], [20.0, 120.0], [120.0, 20.0]];
/// What is lost, as a count of datagrams from the last on.
const LOSSES: [(&str, Option<u64>); 3] =
    [("last packet", Some(1)), ("last and its probe", Some(2)), ("whole path", None)];
const BURST_BYTES: u64 = 80 * 1448;
/// The time for the paths' RTT estimates to converge, while their windows stay as after an idle period.
const WARM_UP: Duration = Duration::from_secs(3);

pub(super) fn run_experiments() -> Vec<Experiment> {
    let mut rows = Vec::new();
    for delays in DELAYS {
        // MPTCP's scheduler and controller, since braid's own would keep a burst off a slow path.
        let burst = Flow { bytes: Some(BURST_BYTES), start: WARM_UP, ..FlowKind::Transfer.into() };
        let warm_up_flow = Flow { stop: WARM_UP / 2, ..FlowKind::Udp { pps: 10.0, size: 1 }.into() };
        let links = delays.map(|delay| Link::new(54.0, 2.0 * delay));
        let scenario = Scenario::new(links).with_duration(6.0, 0.0).with_flows([burst, warm_up_flow]);
        let mut scenario = with_controller(scenario, ControllerKind::Reno);
        scenario.settings.scheduler = SchedulerKind::MinRtt;
        let get_completion_time =
            |outcome: &sim::Outcome| outcome.flows[0].delay_ms.map_or(f64::NAN, |ms| ms[0]);
        let lossless = sim::run_scenario(&scenario);
        let run_with_loss = |after, count, tail_loss| {
            let event = Event { data_loss: Some(DataLoss { after, count }), ..Event::default() };
            let mut scenario = scenario.clone().with_events([event]);
            scenario.settings.tail_loss = tail_loss;
            get_completion_time(&sim::run_scenario(&scenario))
        };
        // The last datagrams may be redundant copies, whose loss has no effect.
        let delays_completion =
            |&after: &u64| run_with_loss(after, None, TailLoss::Probe) > get_completion_time(&lossless);
        let last = (0..lossless.paths[0].data_datagrams).rfind(delays_completion).unwrap_or_default();
        for (loss_name, count) in LOSSES {
            let [probing, reinjecting] =
                [TailLoss::Probe, TailLoss::Reinject].map(|tail_loss| run_with_loss(last, count, tail_loss));
            let published =
                if count != Some(1) || delays[0] > 2.0 * delays[1] { "up to 50 % less" } else { "no figure" };
            let measured =
                [get_completion_time(&lossless), probing, reinjecting, 100.0 * (reinjecting / probing - 1.0)];
            rows.push(Row::new(format!("{}/{} ms, {loss_name}", delays[0], delays[1]), published, measured));
        }
    }
    let columns = &["no loss", "probe only", "reinject", "change, %"];
    vec![Experiment {
        title: "Probe or Wait: time to deliver 80 packets, ms",
        columns,
        rows,
        charts: Vec::new(),
    }]
}
