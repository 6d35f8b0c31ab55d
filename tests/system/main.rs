//! Whole-system tests, on real processes. They are one binary to keep builds quick.

mod access;
mod arena;
mod commands;
mod crashes;
mod deploy;
mod harness;
mod lab;
mod rdma;
mod store;
