//! What operators see of a cluster. [`Cluster::status`] gathers every actor's snapshot, and all
//! else here renders those: as JSON, as tables, as a terminal view, as metrics and as a page.

mod cluster;
mod document;
mod findings;
mod metrics;
mod rates;
mod server;
pub mod sheets;
mod status;
pub mod top;

pub use cluster::Cluster;
pub use document::document;
pub use findings::{Finding, Severity, findings};
pub use server::{Server, Serving};
pub use status::{ActorStatus, Status};
