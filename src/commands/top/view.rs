//! Draws the node and its ports, and three graphs for each path of the selected peer.

use std::collections::VecDeque;

use braid_control::status::{PathStatus, PeerStatus};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, RenderDirection, Row, Sparkline, Table, Wrap};

use super::history::{History, Sample};

/// The rows that a path with graphs needs: two borders, the graph titles and one row of bars.
const MIN_PATH_HEIGHT: u16 = 4;
const MAX_PATH_HEIGHT: u16 = 9;

pub fn draw_screen(frame: &mut Frame, history: &History, peer_index: usize, status_error: Option<&str>) {
    let (status, area) = (&history.status, frame.area());
    let port_rows = (status.ports.len() as u16 + 1).min(area.height / 3);
    let [title_area, ports, paths, footer_area] =
        Layout::vertical([Length(1), Length(port_rows + 1), Fill(1), Length(2)]).areas(area);
    let loads: Vec<_> = status.workers.iter().map(|worker| format!("{:.0} %", worker.load_pct)).collect();
    let summary = format!("  running for {} s  workers' load {}", status.uptime_s, loads.join(", "));
    frame.render_widget(Line::from(vec![status.node.clone().bold(), summary.into()]), title_area);
    draw_ports(frame, history, ports);
    if let Some(peer) = status.peers.get(peer_index) {
        draw_peer(frame, history, peer, &format!("{} of {}", peer_index + 1, status.peers.len()), paths);
    }
    let drops: Vec<_> = history.drops.iter().map(|(cause, count)| format!("{cause} {count}")).collect();
    let drop_summary = match status_error {
        Some(reason) => reason.red(),
        None if drops.is_empty() => "no drops in the last second".into(),
        None => format!("drops in the last second: {}", drops.join(", ")).yellow(),
    };
    let lines = vec![drop_summary.into(), "arrows: other peers   q: quit".dim().into()];
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), footer_area);
}

fn format_state(down: Option<&String>, up: String) -> Span<'static> {
    down.map_or(up.green(), |reason| format!("down: {reason}").red())
}

fn draw_ports(frame: &mut Frame, history: &History, area: Rect) {
    let rows = history.status.ports.iter().enumerate().map(|(index, port)| {
        let [received, sent] =
            history.port_rates.get(index).copied().unwrap_or_default().map(|mbps| format!("{mbps:>10.1}"));
        Row::new([
            format!("{}.{}", port.role, port.name).into(),
            received.into(),
            sent.into(),
            format_state(port.down.as_ref(), "up".into()),
        ])
    });
    let header = Row::new(["PORT", " MBIT/S IN", "MBIT/S OUT", "STATE"]).bold();
    frame.render_widget(
        Table::new(rows, [Length(20), Length(10), Length(10), Fill(1)]).header(header).column_spacing(2),
        area,
    );
}

fn draw_peer(frame: &mut Frame, history: &History, peer: &PeerStatus, position: &str, area: Rect) {
    let [title_area, paths_area] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let title = vec![
        format!("peer {} ", peer.name).bold(),
        format!("({position}): {}", peer.format_summary()).into(),
    ];
    frame.render_widget(Line::from(title), title_area);
    let rows = if paths_area.height >= MIN_PATH_HEIGHT * peer.paths.len() as u16 {
        Max(MAX_PATH_HEIGHT)
    } else {
        Length(1)
    };
    for (path, &area) in
        peer.paths.iter().zip(&*Layout::vertical(vec![rows; peer.paths.len()]).split(paths_area))
    {
        let samples = history.paths.get(&(peer.name.clone(), path.name.clone()));
        draw_path(frame, path, samples.unwrap_or(&VecDeque::new()), area);
    }
}

fn draw_path(frame: &mut Frame, path: &PathStatus, samples: &VecDeque<Sample>, area: Rect) {
    let (up, loss) =
        path.report.as_ref().map(|report| (report.state.to_string(), report.loss_pct)).unwrap_or_default();
    let cap = path.cap.map(|cap| format!(", {cap}")).unwrap_or_default();
    let mut title = Line::from(vec![format!(" {} ", path.name).bold(), format_state(path.down.as_ref(), up)]);
    title.push_span(if path.down.is_none() { format!(", {loss:.1} % loss{cap} ") } else { " ".into() });
    if area.height < MIN_PATH_HEIGHT {
        let Sample { out_mbps, in_mbps, rtt_ms } = samples.front().copied().unwrap_or_default();
        title.extend(
            rtt_ms.map(|rtt| {
                format!(" out {out_mbps:.1}, in {in_mbps:.1} Mbit/s, round trip {rtt:.1} ms").into()
            }),
        );
        return frame.render_widget(title, area);
    }
    let block = Block::bordered().title(title);
    let [tx_area, rx_area, rtt_area] = Layout::horizontal([Fill(1); 3]).spacing(2).areas(block.inner(area));
    frame.render_widget(block, area);
    draw_graph(
        frame,
        ("out", "Mbit/s", Color::Cyan),
        samples.iter().map(|sample| Some(sample.out_mbps)),
        tx_area,
    );
    draw_graph(
        frame,
        ("in", "Mbit/s", Color::Magenta),
        samples.iter().map(|sample| Some(sample.in_mbps)),
        rx_area,
    );
    draw_graph(frame, ("RTT", "ms", Color::Yellow), samples.iter().map(|sample| sample.rtt_ms), rtt_area);
}

/// The newest value is on the right. The scale ends at the peak, and at no less than one unit.
fn draw_graph(
    frame: &mut Frame,
    (name, unit, color): (&str, &str, Color),
    values: impl Iterator<Item = Option<f64>>,
    area: Rect,
) {
    let values: Vec<_> = values.take(area.width.into()).collect();
    let peak = values.iter().flatten().copied().fold(0.0, f64::max);
    let latest = values.first().copied().flatten().map_or("-".into(), |value| format!("{value:.1}"));
    let bars = values.iter().map(|value| value.map_or(0, |value| (value * 1e3) as u64));
    let title = Line::from(vec![format!("{name} {latest} {unit}").into(), format!(", max {peak:.0}").dim()]);
    let graph = Sparkline::default()
        .data(bars)
        .max((peak.max(1.0) * 1e3) as u64)
        .direction(RenderDirection::RightToLeft);
    let [title_area, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    frame.render_widget(title, title_area);
    frame.render_widget(graph.fg(color), body);
}
