//! What operators see of a cluster. [`Inspector::status`] gathers every actor's snapshot, and all
//! else here renders those: as JSON, as tables, as a terminal view, as metrics and as a page.

mod document;
pub mod events;
mod findings;
mod inspector;
mod metrics;
mod rates;
mod server;
mod slow_links;
mod stalls;
mod status;
pub mod tables;
pub mod top;

pub use document::document;
pub use findings::{Finding, Severity, findings};
pub use inspector::Inspector;
pub use server::{RunningServer, Server};
pub use status::{ActorStatus, Status};
