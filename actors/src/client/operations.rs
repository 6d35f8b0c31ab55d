//! What a writer or reader can be asked to do, and the operations that move no payload.

use tensorferry_protocol::{
    ErrorKind, Request, Result,
    listing::{List, Page},
    session::{Change, Stamped},
};
use tensorferry_transport::message::Deadline;

use super::{Agent, ClientActor};
use crate::{reader::Reader, writer::Writer};

/// One call of a user. Its future may be dropped at any await, so guards do the cleaning up.
pub trait Operation: Send + 'static {
    /// For metrics.
    const NAME: &'static str;
    type Actor: ClientActor;
    type Output: Send + 'static;

    fn run(self, agent: &Agent, deadline: Deadline) -> impl Future<Output = Result<Self::Output>>;
}

/// Opens the session.
pub struct Connect;

impl Operation for Connect {
    const NAME: &'static str = "connect";
    type Actor = Reader;
    type Output = ();

    async fn run(self, agent: &Agent, deadline: Deadline) -> Result<()> {
        agent.session.open(deadline).await.map(drop)
    }
}

/// Asks the controller something that changes nothing.
pub struct Ask<R>(pub R);

impl<R: Request> Operation for Ask<R> {
    const NAME: &'static str = R::NAME;
    type Actor = Reader;
    type Output = R::Reply;

    async fn run(self, agent: &Agent, deadline: Deadline) -> Result<R::Reply> {
        agent.session.ask(&self.0, deadline).await
    }
}

/// Makes a change at the controller, exactly once.
pub struct Apply<C>(pub C);

impl<C: Change> Operation for Apply<C> {
    const NAME: &'static str = C::NAME;
    type Actor = Writer;
    type Output = C::Reply;

    async fn run(self, agent: &Agent, deadline: Deadline) -> Result<C::Reply> {
        let mut change = self.0;
        loop {
            let sequence = agent.session.begin(deadline).await?;
            let stamped = Stamped { stamp: sequence.stamp(), change };
            match agent.session.change(&stamped, deadline).await {
                Err(error)
                    if error.kind() == ErrorKind::SessionClosed && !deadline.has_passed() =>
                {
                    change = stamped.change;
                }
                outcome => return outcome,
            }
        }
    }
}

/// Reads every page of one consistent listing.
pub struct ListRows(pub List);

impl Operation for ListRows {
    const NAME: &'static str = "list";
    type Actor = Reader;
    type Output = Vec<Page>;

    async fn run(self, agent: &Agent, deadline: Deadline) -> Result<Vec<Page>> {
        let mut pages: Vec<Page> = Vec::new();
        loop {
            let page = match pages.last().map(|page| page.next) {
                None => agent.session.ask(&self.0, deadline).await,
                Some(Some(next)) => agent.session.ask(&next, deadline).await,
                Some(None) => return Ok(pages),
            };
            match page {
                Err(error) if error.kind() == ErrorKind::Stale && !deadline.has_passed() => {
                    pages.clear()
                }
                page => pages.push(page?),
            }
        }
    }
}
