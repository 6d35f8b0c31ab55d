//! The one error that crosses the wire and reaches users.

use std::fmt::Display;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::readable::with_marks;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that a program can act on.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Encode,
    Decode,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[cbor(index_only)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call makes no sense as given. Nothing changed.
    #[n(0)]
    InvalidInput,
    /// The call is past a stated limit. Nothing changed.
    #[n(1)]
    LimitExceeded,
    /// A key or row id does not exist. [`Error::subjects`] names them.
    #[n(2)]
    MissingRow,
    /// A row lacks a field that was asked for. [`Error::subjects`] names the fields.
    #[n(3)]
    MissingField,
    /// Every copy of a cell went with its unit. [`Error::subjects`] names the rows. If it names
    /// none, the cluster has started again empty, and the client must connect anew.
    #[n(4)]
    Lost,
    /// The store has no room, and none came in time or none ever can.
    #[n(5)]
    Full,
    /// The deadline passed. Nothing changed.
    #[n(6)]
    TimedOut,
    /// The actor could not be reached, so the request was not delivered.
    #[n(7)]
    Unavailable,
    /// The link broke while the request was under way.
    #[n(8)]
    Interrupted,
    /// A change was sent and its reply is lost for good. It happened wholly or not at all.
    #[n(9)]
    OutcomeUnknown,
    /// The token is missing or wrong.
    #[n(10)]
    Unauthorized,
    /// The transport that was asked for cannot be used on this link.
    #[n(11)]
    TransportUnusable,
    /// The controller has closed this client's session.
    #[n(12)]
    SessionClosed,
    /// The location or handle describes something that has since changed.
    #[n(13)]
    Stale,
    /// The partition's or task's state does not allow this.
    #[n(14)]
    Conflict,
    /// The peer speaks another protocol, or another version of it.
    #[n(15)]
    Protocol,
    /// The operating system refused something.
    #[n(16)]
    Io,
    /// A stored file fails its checks.
    #[n(17)]
    Damaged,
    /// The client was closed, or belongs to the parent of this process.
    #[n(18)]
    Closed,
}

impl ErrorKind {
    /// A stable lower-case name, as used in metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// An error of this kind.
    #[doc(hidden)]
    pub fn error(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: with_marks(message.into()),
            subjects: Vec::new(),
            outcome: Outcome::Refused,
        }
    }
}

/// What became of a request that failed, whatever the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Nobody decided on this attempt, so it says nothing of an earlier one.
    Undelivered,
    /// It may have been carried out.
    Unknown,
    /// The actor has decided against it, and against every other attempt at it.
    Refused,
}

/// A failed call: its [kind](Self::kind), and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    subjects: Vec<String>,
    outcome: Outcome,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The keys, row ids, fields or units at fault: all of them, where the message lists a few.
    pub fn subjects(&self) -> &[String] {
        &self.subjects
    }

    #[doc(hidden)]
    pub fn about(self, subjects: Vec<String>) -> Self {
        Self { subjects, ..self }
    }

    /// Puts `context` before the message.
    #[doc(hidden)]
    pub fn within(self, context: impl Display) -> Self {
        Self { message: with_marks(format!("{context}: {}", self.message)), ..self }
    }

    #[doc(hidden)]
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    #[doc(hidden)]
    pub fn with_outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    /// Whether the cause is one that a new connection may cure.
    #[doc(hidden)]
    pub fn is_link_failure(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Interrupted)
    }
}
