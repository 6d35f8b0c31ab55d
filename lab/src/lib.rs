//! The commands that measure: `bench`, `stress`, `load` and `history`.
//!
//! They use the public client, and reach into nodes only as [services](tensorferry_actors::node::Service).

mod bench;
mod history;
mod load;
mod outputs;
mod own_cluster;
mod service;
mod setup;
mod stress;
mod values;

pub use bench::{Bench, host_bench};
pub use history::History;
pub use load::{Load, host_load_workers};
pub use stress::Stress;
