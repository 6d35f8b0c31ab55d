//! What callers hand to a put, ask of a get, and receive. The root crate publishes these types.

mod batch;
mod column;
mod query;
mod rows;

pub use batch::Batch;
pub use column::{Cell, Column};
pub use query::Query;
pub use rows::Rows;
