//! What `bench`, `stress` and `load` share: payloads that can be checked, latency statistics,
//! the result format and progress bars.

pub mod bench;
pub mod limits;
pub mod load;
pub mod pattern;
pub mod progress;
mod result;
mod spread;
mod statistics;
pub mod stress;

pub use result::{BenchmarkResult, Better, Link, Metric, RESULT_FORMAT};
pub use spread::{Slices, median, spread};
pub use statistics::{Recorder, Summary};
