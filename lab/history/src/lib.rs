//! Benchmark results over time: reading them, storing them, and judging a new one by the old.

mod baseline;
mod comparison;
mod provenance;
mod reading;
mod run;
pub mod store;
mod time;
mod trend;

pub use chrono::{DateTime, Utc};
pub use comparison::{Comparison, Policy, Statistic, Threshold, Verdict};
pub use provenance::Provenance;
pub use reading::read_runs;
pub use run::Run;
pub use time::parse_time;
pub use trend::{Point, Series, Trend, trends};

/// Anything that keeps a question from being answered. None of it means "no history".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("{database}: {cause}")]
    Database { database: String, cause: String },
}
