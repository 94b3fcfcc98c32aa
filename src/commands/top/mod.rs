//! `braid top`

mod history;
mod view;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use braid_control::socket;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};

use self::history::History;

/// The interval between status requests.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(file: &Path) -> anyhow::Result<()> {
    let history = History::new(socket::get_status(file)?);
    ensure!(io::stdout().is_terminal(), "this needs a terminal; use `braid status` instead");
    ratatui::run(|terminal| run_event_loop(file, history, terminal))
}

fn run_event_loop(file: &Path, mut history: History, terminal: &mut DefaultTerminal) -> anyhow::Result<()> {
    let (mut next_refresh_time, mut peer_index, mut status_error) =
        (Instant::now() + REFRESH_INTERVAL, 0, None);
    loop {
        if Instant::now() >= next_refresh_time {
            status_error = socket::get_status(file)
                .map(|status| history.push(status))
                .err()
                .map(|error| error.to_string());
            next_refresh_time = Instant::now() + REFRESH_INTERVAL;
        }
        let peer_count = history.status.peers.len().max(1);
        terminal.draw(|frame| {
            view::draw_screen(frame, &history, peer_index % peer_count, status_error.as_deref())
        })?;
        if event::poll(next_refresh_time.saturating_duration_since(Instant::now()))?
            && let Some(key) = event::read()?.as_key_press_event()
        {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Right | KeyCode::Down | KeyCode::Tab => peer_index = (peer_index + 1) % peer_count,
                KeyCode::Left | KeyCode::Up | KeyCode::BackTab => {
                    peer_index = (peer_index + peer_count - 1) % peer_count
                }
                _ => {}
            }
        }
    }
}
