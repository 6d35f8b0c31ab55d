//! A small get in one round trip, where its unit is on the controller's node.

use bytes::Bytes;
use tensorferry_protocol::{
    ErrorKind, Result,
    controller::{Locate, Located},
    layout::ColumnLayout,
    shortcut::LocateAndFetch,
};
use tensorferry_transport::{clock, message::Deadline};

use crate::session::ClientContext;

/// More rows seldom fit in a message, and the node would read their locations for nothing.
const MOST_ROWS: usize = 64;
/// Each is named in every request.
const MOST_UNITS: usize = 8;

pub(super) enum Reached {
    /// With a buffer for each field.
    Cells(Located, Vec<Bytes>),
    /// The rest is for the long way.
    Partway(Locate, Option<Located>),
}

pub(super) async fn get(
    context: &ClientContext,
    locate: Locate,
    deadline: Deadline,
) -> Result<Reached> {
    context.session.open(deadline).await?;
    let view = context.session.view();
    let at_home = view.cluster.units.iter().filter(|unit| unit.identity.address.is_none());
    let links = at_home.take(MOST_UNITS).map(|unit| (unit.id, context.link(&unit.identity)));
    let links: Vec<_> = links.filter(|(_, link)| link.is_inline(0)).collect();
    if links.is_empty() || locate.rows.count() > MOST_ROWS {
        return Ok(Reached::Partway(locate, None));
    }
    let units = links.iter().map(|(id, link)| (*id, link.address.name().into())).collect();
    let request = LocateAndFetch { units, locate };
    let began = clock::now();
    let reply = context.session.shortcut.call_with(&request, Bytes::new(), deadline).await;
    let (unit, located, mut payload) = match reply {
        Ok(((Some(unit), located), payload)) => (unit, located, payload),
        Ok(((None, located), _)) => return Ok(Reached::Partway(request.locate, Some(located))),
        Err(error) if error.is_link_failure() && !deadline.has_passed() => {
            return Ok(Reached::Partway(request.locate, None));
        }
        Err(error) => return Err(error),
    };
    let bytes = located.columns.iter().map(ColumnLayout::bytes).fold(0, u64::saturating_add);
    let (_, link) = links.get(unit).filter(|_| bytes == payload.len() as u64).ok_or_else(|| {
        ErrorKind::Protocol.error("the controller's node sent the wrong number of bytes")
    })?;
    context.moved(link, None, bytes, Some(began));
    // Copied, since results are private, writable and aligned.
    let buffers = located.columns.iter().map(|column| {
        let mut buffer = context.allocate(column.bytes())?;
        let cells = payload.split_to(buffer.len());
        buffer.copy_from_slice(&cells);
        Ok(Bytes::from_owner(buffer))
    });
    let buffers = buffers.collect::<Result<_>>()?;
    Ok(Reached::Cells(located, buffers))
}
