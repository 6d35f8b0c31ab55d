//! One-sided RDMA behind a safe API.
//!
//! The `ibverbs` crate offers only sends and receives, on memory that it allocates, so the rest
//! comes from `ibverbs-sys`. Three rules make the API sound:
//!
//! - A [`Chain`] owns the memory that its work requests name, and a [`Requester`] owns the chain
//!   until the device has completed it or the queue pair is destroyed.
//! - A registration owns the memory that it covers.
//! - What the kernel refuses to destroy is leaked, together with all that it might still touch.
//!
//! In a forked child, dropping any of these does nothing: the kernel's objects are the parent's.

#![cfg(feature = "rdma")]
#![allow(unsafe_code)]

mod chain;
mod completions;
mod device;
mod memory;
mod queue_pair;
mod requester;
mod survey;
#[cfg(test)]
mod tests;

pub use chain::Chain;
pub use device::{Device, DeviceLimits, kernel_copies_on_fork};
pub use memory::{Exposed, Region, Registered, Slot, Stable, Window, Writable};
pub use queue_pair::{Endpoint, Path, Responder};
pub use requester::{Failure, Finished, Requester};
pub use survey::{Fabric, Gid, GidKind, Port, Survey, survey};

use std::{io, ptr::NonNull};

/// For the verbs that return an errno. Some providers return -1 and set `errno` instead.
fn check(status: i32) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        errno => Err(io::Error::from_raw_os_error(errno.abs())),
    }
}

/// For the verbs that return a new object, or null with `errno` set.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}
