//! What `bench` needs of a client beyond the public calls.

use bytes::Bytes;
use tensorferry_memory::Target;
use tensorferry_protocol::Result;

use super::Client;
use crate::{session::Settings, writer::Probe};

impl Client {
    /// A client with a thread and a session of its own, whose links follow this one's rules.
    #[doc(hidden)]
    pub fn another(&self, name: String) -> Result<Self> {
        Self::start(Settings { name, ..self.thread.running()?.settings.clone() })
    }

    /// Writes `source` to one unit as a put would, reads it back into any `echo`, and frees it.
    /// No row is made, so placement, copies, limits and eviction take no part.
    #[doc(hidden)]
    pub async fn probe(&self, unit: &str, source: Bytes, echo: Option<Target>) -> Result<()> {
        self.run(Probe { unit: unit.into(), source, echo }).await
    }
}
