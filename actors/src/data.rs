//! What callers hand to a put, ask of a get, and receive. The root crate publishes these types.

#![warn(missing_docs)]

mod batch;
mod column;
mod copy_options;
mod lease;
mod number;
mod query;
mod rows;
mod scatter;

pub use batch::Batch;
pub use column::{Cell, Column};
pub(crate) use copy_options::CopyOptions;
pub use lease::Lease;
pub(crate) use lease::{LeaseGuard, Verdict};
pub use number::Number;
pub(crate) use number::VecBytes;
pub use query::Query;
pub use rows::Rows;
pub(crate) use scatter::RowBuffers;
pub use scatter::Scatter;
