//! The deployment file: which nodes exist, where each actor runs, and what each link asks for.
//!
//! Placement depends on the file alone, so nodes that start in any order agree on it.

mod address;
mod advice;
mod environment;
mod links;
mod model;
mod placement;
mod quantity;
mod read;
mod source;
mod survival;
mod table_reader;
mod write;

pub use address::{
    DEFAULT_PORT, host_and_port, is_loopback, is_wildcard, parse_address, parse_http_address,
};
pub use model::{Actor, Affinity, ClusterSettings, Deployment, Disk, Labels, LinkRule, Node, Ssh};
pub use quantity::{format_size, parse_duration, parse_size};
pub use source::{Format, read_text, read_token};
pub use survival::Survival;
pub use table_reader::TableReader;
pub use tensorferry_protocol::{Error, Result};

/// The version of the file format that this release reads and writes.
pub const FORMAT: u32 = 1;

fn invalid(message: impl Into<String>) -> Error {
    tensorferry_protocol::ErrorKind::InvalidInput.error(message)
}

/// `"a", "b" and "c"`, cut short where there are many.
fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let mut names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    if names.len() > SHOWN + 1 {
        let more = names.len() - SHOWN;
        names.splice(SHOWN.., [format!("{more} more")]);
    }
    match names.pop() {
        None => "none".into(),
        Some(last) if names.is_empty() => last,
        Some(last) => format!("{} and {last}", names.join(", ")),
    }
}
