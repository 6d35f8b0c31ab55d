//! One client's calls in a row of the table. It goes round its rows, which lie on different units.

use std::time::{Duration, Instant};

use tensorferry_actors::{
    client::blocking::Client,
    data::{Batch, Column, Query},
};
use tensorferry_protocol::{DType, Result};

use super::{
    messages::TableTrial,
    payload::{Destination, Source},
};
use crate::values::FIELD;

pub trait Caller: Send {
    /// How many rows it goes round.
    fn rows(&self) -> usize;

    /// Returns how long the call itself took.
    fn call(&mut self) -> Result<Duration>;
}

pub struct Putter<'a> {
    trial: &'a TableTrial,
    client: &'a Client,
    source: &'a Source,
    /// Each with the version that this client put there last.
    rows: Vec<(u32, u64)>,
    puts: usize,
    version: u64,
}

pub struct Getter<'a> {
    trial: &'a TableTrial,
    client: &'a Client,
    destination: Destination,
    /// Each with the versions that it may hold. Once it has been read, only the one that it does.
    rows: Vec<(u32, Vec<u64>)>,
    gets: usize,
    mismatch: Option<String>,
}

/// For each row, the versions that its writers put last. It holds one of them.
pub fn last_versions(trial: &TableTrial, putters: &[Putter]) -> Vec<Vec<u64>> {
    let mut versions = vec![Vec::new(); trial.rows as usize];
    for &(row, version) in putters.iter().flat_map(|putter| &putter.rows) {
        versions[row as usize].push(version);
    }
    versions
}

/// Each client's follow on from the last one's, and wrap round where there are too few for all.
fn rows_of(trial: &TableTrial, client: u32) -> impl Iterator<Item = u32> {
    (0..trial.rows_each).map(move |turn| (client * trial.rows_each + turn) % trial.rows)
}

fn key(row: u32) -> String {
    format!("row-{row}")
}

impl<'a> Putter<'a> {
    pub fn new(trial: &'a TableTrial, number: u32, client: &'a Client, source: &'a Source) -> Self {
        let rows = rows_of(trial, number).map(|row| (row, 0)).collect();
        // Clients start far apart, so that their rows differ.
        Self { trial, client, source, rows, puts: 0, version: 37 * u64::from(number) }
    }
}

impl Caller for Putter<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn call(&mut self) -> Result<Duration> {
        let turn = self.puts % self.rows.len();
        (self.puts, self.version) = (self.puts + 1, self.version + 1);
        self.rows[turn].1 = self.version;
        let value = Column::dense(
            DType::U8,
            &[1, self.trial.size_bytes],
            self.source.version(self.version),
        )?;
        let batch = Batch::with_keys([key(self.rows[turn].0)]).field(FIELD, value);
        let started = Instant::now();
        self.client.put_from(&self.trial.assignment.partition, &batch)?;
        Ok(started.elapsed())
    }
}

impl<'a> Getter<'a> {
    pub fn new(
        trial: &'a TableTrial,
        number: u32,
        client: &'a Client,
        versions: &[Vec<u64>],
    ) -> Result<Self> {
        let destination = Destination::new(trial.size_bytes, trial.seed)?;
        let expected = |row| (row, versions.get(row as usize).cloned().unwrap_or_default());
        let rows = rows_of(trial, number).map(expected).collect();
        Ok(Self { trial, client, destination, rows, gets: 0, mismatch: None })
    }

    /// Checks all of the last get, and says how the first wrong one was wrong.
    pub fn finish(mut self) -> Option<String> {
        self.check(Destination::check);
        self.mismatch
    }

    fn check(&mut self, check: fn(&Destination, u64) -> Result<(), String>) {
        if self.mismatch.is_some() {
            return;
        }
        let (turn, mut cause) = ((self.gets - 1) % self.rows.len(), String::new());
        let (row, versions) = &mut self.rows[turn];
        versions
            .retain(|&version| check(&self.destination, version).map_err(|it| cause = it).is_ok());
        if versions.is_empty() {
            self.mismatch =
                Some(format!("{} of {} bytes: {cause}", key(*row), self.trial.size_bytes));
        }
    }
}

impl Caller for Getter<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn call(&mut self) -> Result<Duration> {
        let query = Query::keys([key(self.rows[self.gets % self.rows.len()].0)]).fields([FIELD]);
        let (mut buffers, started) = ([self.destination.next()], Instant::now());
        self.client.get_into(&self.trial.assignment.partition, query, &mut buffers)?;
        let took = started.elapsed();
        self.gets += 1;
        let is_first_round = self.gets <= self.rows.len();
        self.check(if is_first_round { Destination::check } else { Destination::check_sample });
        Ok(took)
    }
}
