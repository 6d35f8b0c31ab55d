//! Whole-system tests, on real processes. They are one binary to keep builds quick.

mod harness;
mod store;
