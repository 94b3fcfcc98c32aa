//! A running node's counts.

use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::counter::{Counter, Usage};
use super::file::{find_backup_path, read_state, write_state};
use super::state::{CappedPath, State};
use crate::machine::HostDiagnostic;
use braid_config::{Config, DataCap};

/// The file is ahead of a count by up to its cap divided by this.
const LEAD_DIVISOR: u64 = 500;
/// The least time between two writes.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// The time from a failed write to the next.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The step in which running time is added to the counters.
const AGING_INTERVAL: Duration = Duration::from_secs(60);

/// The counts of the capped paths. Another thread writes the file, so a slow disk delays nothing.
#[derive(Debug)]
pub(crate) struct UsageStore {
    file: PathBuf,
    paths: Vec<CappedPath>,
    /// The exact counts.
    state: State,
    /// What the file holds once `writer` has succeeded. Its counts are ahead, so that a crash loses nothing.
    saved_state: State,
    needs_write: bool,
    writer: Option<JoinHandle<io::Result<()>>>,
    next_write_time: Instant,
    last_aging_time: Instant,
    /// Why the file could not be loaded, until every count is known again.
    load_error: Option<String>,
    write_error: Option<String>,
}

fn get_today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn compute_lead(cap: DataCap) -> u64 {
    cap.bytes / LEAD_DIVISOR
}

impl UsageStore {
    /// Loads `file` for the capped paths of `config`. If it is damaged, their counts are unknown.
    pub fn open(file: PathBuf, config: &Config) -> Self {
        let (mut state, paths) = (State::default(), CappedPath::list_configured(config));
        let load_error = read_state(&file).map(|loaded| state = loaded).err().map(|error| {
            let (name, backup) = (file.display(), find_backup_path(&file));
            format!(
                "the state file {name} is damaged ({error}), and a start keeps it as {}",
                backup.display()
            )
        });
        let initial_counter = if load_error.is_some() { Counter::new_unknown() } else { Counter::default() };
        state.assign_records(&paths, &initial_counter);
        let now = Instant::now();
        let mut store = Self {
            file,
            needs_write: load_error.is_some() || !paths.is_empty(),
            paths,
            saved_state: state.clone(),
            state,
            writer: None,
            next_write_time: now,
            last_aging_time: now,
            load_error,
            write_error: None,
        };
        store.select_periods();
        store
    }

    /// The usage of a path that has, or once had, a cap.
    pub fn get_usage(&self, peer: &str, path: &str) -> Option<Usage> {
        Some(self.state.records.get(&format!("{peer}/{path}"))?.counter.usage())
    }

    pub fn has_unknown_usage(&self) -> bool {
        !self.list_unknown_keys().is_empty()
    }

    /// Assigns the counts to the capped paths of a reloaded `config`.
    pub fn configure(&mut self, config: &Config) {
        let paths = CappedPath::list_configured(config);
        if paths != self.paths {
            self.state.assign_records(&paths, &Counter::default());
            (self.paths, self.needs_write) = (paths, true);
        }
    }

    /// Adds `bytes` to a path's count, and returns whether that has reached `cap`.
    pub fn charge_path(&mut self, peer: &str, path: &str, cap: DataCap, bytes: u64) -> bool {
        let key = format!("{peer}/{path}");
        let counter = &mut self.state.records.entry(key.clone()).or_default().counter;
        counter.add_bytes(bytes);
        let used_bytes = counter.usage().bytes;
        let saved_bytes = self.saved_state.records.get(&key).map(|record| record.counter.usage().bytes);
        self.needs_write |= saved_bytes < Some(used_bytes.saturating_add(compute_lead(cap) / 2));
        used_bytes >= cap.bytes
    }

    /// Replaces the count of the path whose `PEER/PATH` is `key`.
    pub fn set_bytes(&mut self, key: &str, bytes: u64) -> anyhow::Result<()> {
        let keys: Vec<_> = self.paths.iter().map(|path| path.key.as_str()).collect();
        ensure!(!keys.is_empty(), "no path of this node has a data cap; set `data_cap_gb` and reload");
        ensure!(keys.contains(&key), "{key:?} is not a capped path; choose one of: {}", keys.join(", "));
        self.state.records.entry(key.into()).or_default().counter.set_bytes(bytes);
        self.needs_write = true;
        log::info!("the usage of {key} is set to {bytes} bytes");
        Ok(())
    }

    /// What was lost with a damaged file, and how to recover.
    pub fn diagnose_damage(&self) -> Option<HostDiagnostic> {
        let unknown_keys = self.list_unknown_keys().join(", ");
        if unknown_keys.is_empty() {
            let remedy = "no path has a data cap, so only check the disk";
            return self.load_error.as_ref().map(|error| HostDiagnostic::new(error, remedy));
        }
        let damage =
            self.load_error.clone().unwrap_or(format!("the state file {} was damaged", self.file.display()));
        Some(HostDiagnostic::new(
            format!(
                "{damage}; the usage of {unknown_keys} is unknown, so such a path is used only while its peer has no other path up"
            ),
            "run `braid set-usage FILE PEER/PATH GIGABYTES` on the running node, or wait for `cap_reset_day`",
        ))
    }

    /// Everything that is wrong with the file, a line each.
    pub fn describe_errors(&self) -> Option<String> {
        let damage = self.diagnose_damage().map(|damage| damage.to_string());
        damage
            .into_iter()
            .chain(self.write_error.clone())
            .reduce(|first, second| format!("{first}\n{second}"))
    }

    /// Ages the counters, and starts a write if the file has fallen behind.
    pub fn poll_file(&mut self, now: Instant) {
        if now >= self.last_aging_time + AGING_INTERVAL {
            self.last_aging_time += AGING_INTERVAL;
            self.state
                .records
                .values_mut()
                .for_each(|record| record.counter.add_running_time(AGING_INTERVAL));
        }
        if !self.paths.is_empty() && self.load_error.is_some() && !self.has_unknown_usage() {
            self.load_error = None;
        }
        if let Some(Ok(result)) = self.writer.take_if(|writer| writer.is_finished()).map(JoinHandle::join) {
            self.next_write_time = now + if result.is_ok() { WRITE_INTERVAL } else { RETRY_INTERVAL };
            self.handle_write_result(result);
        }
        if self.needs_write && self.writer.is_none() && now >= self.next_write_time {
            self.saved_state = self.state.clone();
            for path in &self.paths {
                let record = self.saved_state.records.entry(path.key.clone()).or_default();
                record.counter.add_bytes(compute_lead(path.cap));
            }
            let (file, state) = (self.file.clone(), self.saved_state.clone());
            self.writer = thread::Builder::new().spawn(move || write_state(&file, &state)).ok();
            self.needs_write = self.writer.is_none();
        }
    }

    /// Writes the exact counts, when the node stops.
    pub fn close(mut self) {
        if let Some(Ok(result)) = self.writer.take().map(JoinHandle::join) {
            self.handle_write_result(result);
        }
        if self.needs_write || self.state != self.saved_state {
            self.handle_write_result(write_state(&self.file, &self.state));
        }
    }

    /// Moves each count to the billing period that contains the current date.
    pub fn select_periods(&mut self) {
        let today = get_today();
        for path in &self.paths {
            if let Some(record) = self.state.records.get_mut(&path.key) {
                self.needs_write |= record.counter.select_period(today, path.cap.reset_day);
            }
        }
    }

    fn list_unknown_keys(&self) -> Vec<&str> {
        let is_unknown =
            |key: &&str| self.state.records.get(*key).is_some_and(|record| record.counter.usage().is_partial);
        self.paths.iter().map(|path| path.key.as_str()).filter(is_unknown).collect()
    }

    fn handle_write_result(&mut self, result: io::Result<()>) {
        let error =
            result.err().map(|error| format!("cannot write the state file {}: {error}", self.file.display()));
        match &error {
            _ if error == self.write_error => {}
            Some(error) => {
                log::error!("{error}; data caps still apply, but a restart would forget the latest usage")
            }
            None => log::info!("the state file is up to date again"),
        }
        self.needs_write |= error.is_some();
        self.write_error = error;
    }
}
