//! What operators have yet to be told, and what they were told last.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use tensorferry_protocol::{
    copies::Redundancy,
    events::{EventKind, Notice},
    readable::with_marks,
};

/// Whoever drives the catalog need not read them.
const MOST_UNREAD: usize = 16_384;

#[derive(Default)]
pub struct Notices {
    pub unread: VecDeque<Notice>,
    pub redundancy: Redundancy,
    /// The units that have lost copies since that was told.
    pub failed_units: Vec<String>,
    /// When a put last waited long for room, if the store has been called full.
    pub full_at: Option<Instant>,
    /// Rows and bytes, by cache and cause.
    pub evicted: BTreeMap<(Arc<str>, &'static str), (u64, u64)>,
    /// What fills the store, and until when that need not be worked out again.
    pub holders: Option<(Instant, String)>,
}

impl Notices {
    pub fn add(&mut self, kind: EventKind, subject: &str, message: String) {
        if self.unread.len() == MOST_UNREAD {
            self.unread.pop_front();
        }
        let (subject, message) = (subject.into(), with_marks(message));
        self.unread.push_back(Notice { kind, subject, message });
    }
}
