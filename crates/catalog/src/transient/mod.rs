//! What a restart may forget: connections, timers, waiting requests and work under way.

pub mod audit;
pub mod caches;
pub mod checkpoints;
pub mod drains;
pub mod earlier_peers;
pub mod flushes;
pub mod grace_periods;
pub mod jobs;
pub mod journal_progress;
pub mod limit_waiters;
pub mod listings;
pub mod liveness;
pub mod moves;
pub mod notices;
pub mod order_queue;
pub mod reports;
pub mod retrying;
pub mod row_waiters;
pub mod space_waiters;
pub mod task_rates;
pub mod unit_connections;
pub mod unsaved_extents;
pub mod waiting;
