//! An HTTP/1.1 client with one connection for each user. It has no pool, follows no redirect,
//! uses no proxy and repeats no request that the server has read, so a server sees exactly what
//! was asked for.

mod connection;
mod endpoint;
mod socket;

pub use connection::{Connection, Reply, SendError, Streaming};
pub use endpoint::{Endpoint, EndpointError, basic_authorization};
pub use hyper::{Method, Request, StatusCode, Uri, header};
