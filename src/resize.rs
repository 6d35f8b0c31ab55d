//! The calls that empty units, and say whether every copy is in place.

use std::time::Duration;

use tensorferry_actors::{client::Ask, drain::DrainUnits};
use tensorferry_protocol::copies::ViewRedundancy;

use crate::{Client, Redundancy, Result, blocking};

impl Client {
    /// Moves everything off these storage units while other calls go on, and returns how many
    /// bytes they held. They then take no data until they are restarted, and can be stopped.
    ///
    /// It is [`Full`](crate::ErrorKind::Full), and changes nothing, if their data would not fit on
    /// the other units. The client's timeout does not limit the copying, and dropping the call
    /// does not stop it.
    pub async fn drain(&self, units: &[&str]) -> Result<u64> {
        let units = units.iter().map(|&unit| unit.into()).collect();
        let drain = DrainUnits { units, partly: false, timeout: self.timeout };
        self.actors.run(drain, Duration::MAX).await
    }

    /// How much data lacks copies just now. Stop a node only while none does.
    pub async fn redundancy(&self) -> Result<Redundancy> {
        self.actors.run(Ask(ViewRedundancy), self.timeout).await
    }
}

impl blocking::Client {
    blocking::forward! {
        fn drain(units: &[&str]) -> Result<u64>;
        fn redundancy() -> Result<Redundancy>;
    }
}
