//! Has the controller empty units, and waits until it has.

use std::time::Duration;

use tensorferry_protocol::{
    Error, ErrorKind, Result,
    copies::{Drain, DrainMode, DrainStep},
    limits::UNIT_PATIENCE,
};
use tensorferry_transport::message::Deadline;

use crate::session::{ClientContext, Failed, Operation, Role, retry};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub struct DrainUnits {
    pub units: Vec<String>,
    pub mode: DrainMode,
    /// For each request to the controller.
    pub timeout: Duration,
}

impl Operation for DrainUnits {
    const NAME: &'static str = "drain";
    /// The bytes that the units held.
    type Output = u64;

    fn role(&self) -> Role {
        Role::Writer
    }

    async fn run(self, context: &ClientContext, deadline: Deadline) -> Result<u64> {
        let finish = async |step| {
            let request = Drain { units: self.units.clone(), step };
            loop {
                let soon = Deadline::traced(self.timeout.min(deadline.remaining()), deadline.trace);
                if let Some(bytes) = context.session.ask(&request, soon).await? {
                    return Ok(bytes);
                } else if deadline.has_passed() {
                    let state = if step == DrainStep::Watch { "goes on" } else { "has not begun" };
                    let message = format!("the time is up, and the drain {state}");
                    return Err(ErrorKind::TimedOut.error(message));
                }
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        };
        finish(DrainStep::Refresh).await?;
        // A unit that is late with one report counts as down until the next.
        let patience = Deadline::traced(UNIT_PATIENCE.min(deadline.remaining()), deadline.trace);
        let is_down = |error: &Error| error.kind() == ErrorKind::Unavailable;
        let bytes = retry!(patience, async {
            let begun = finish(DrainStep::Begin(self.mode)).await;
            begun.map_err(|error| Failed::for_now_if(is_down, error))
        })
        .await?;
        finish(DrainStep::Watch).await.map(|_| bytes)
    }
}
