//! A get that copies nothing, where the units' memory can be seen from here.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join_all;
use tensorferry_memory::{Caching, Pieces, copy};
use tensorferry_protocol::{
    ErrorKind, Result, Transport, UnitId,
    controller::{Locate, Located},
    layout::ColumnLayout,
    unit::Pin,
};
use tensorferry_transport::message::Deadline;

use super::{
    gather::{Attempt, Finder, GetFailure, Reads, until_whole},
    get::IntoPool,
};
use crate::{
    data::{Column, Rows},
    session::{ClientContext, Operation, Role},
};

pub struct GetView {
    pub locate: Locate,
    /// The answer to `locate`, if the caller has it already.
    pub located: Option<Located>,
}

impl Operation for GetView {
    const NAME: &'static str = "view";
    type Output = Rows;

    fn role(&self) -> Role {
        Role::Reader
    }

    async fn run(self, context: &ClientContext, deadline: Deadline) -> Result<Rows> {
        let (located, (columns, is_view)) =
            until_whole(context, &self.locate, self.located, deadline, InPlace).await?;
        let mut rows = Rows::described(located);
        for ((_, column), pieces) in rows.fields.iter_mut().zip(columns) {
            (column.pieces, column.is_view) = (pieces, is_view);
            if splits_a_cell(column) {
                let mut whole = context.allocate(column.size_bytes())?;
                let pieces = std::mem::take(&mut column.pieces);
                let join = context.session.links.workers().run(async move {
                    copy(&pieces, &mut [&mut whole[..]], Caching::Keep);
                    Bytes::from_owner(whole)
                });
                (column.pieces, column.is_view) = (vec![join.await?], false);
            }
        }
        Ok(rows)
    }
}

struct InPlace;

impl Attempt for InPlace {
    /// Each column's pieces, and whether those are views.
    type Output = (Vec<Vec<Bytes>>, bool);

    async fn run(
        &mut self,
        located: &Located,
        finder: &Finder<'_>,
        deadline: Deadline,
    ) -> Result<Self::Output, GetFailure> {
        if let Some(columns) = pin(located, finder, deadline).await? {
            return Ok((columns, true));
        }
        let buffers = IntoPool.run(located, finder, deadline).await?;
        Ok((buffers.into_iter().map(|buffer| vec![buffer]).collect(), false))
    }
}

/// Each column's pieces of shared memory, or None if some unit is not reached over `shm`, or has a
/// disk and too little memory to lend.
async fn pin(
    located: &Located,
    finder: &Finder<'_>,
    deadline: Deadline,
) -> Result<Option<Vec<Vec<Bytes>>>, GetFailure> {
    let mut reads = Reads::default();
    let columns =
        located.columns.iter().map(|column| want_column(&mut reads, finder, located, column));
    let columns = columns.collect::<Result<Vec<_>>>()?;

    let watchdog = finder.watchdog(&reads);
    let Some(mut pinned) = watchdog.guard(pin_units(reads, finder.context, deadline)).await? else {
        return Ok(None);
    };
    let take = |stretches: Vec<(UnitId, usize)>| {
        let mut pieces = Vec::new();
        for (unit, bytes) in stretches {
            pinned.get_mut(&unit).expect("every unit was pinned").take_into(bytes, &mut pieces);
        }
        pieces
    };
    Ok(Some(columns.into_iter().map(take).collect()))
}

async fn pin_units(
    reads: Reads,
    context: &ClientContext,
    deadline: Deadline,
) -> Result<Option<BTreeMap<UnitId, Pieces<Bytes>>>, GetFailure> {
    let mut channels = Vec::new();
    for (unit, read) in reads.0 {
        let chosen = context
            .channel(&read.link, deadline)
            .await
            .map_err(|error| GetFailure(Some(unit), error))?;
        if chosen.channel.transport() != Transport::Shm {
            return Ok(None);
        }
        channels.push((unit, read, chosen));
    }
    let pins = channels.into_iter().map(|(unit, read, chosen)| async move {
        let bytes = read.ranges.iter().map(|part| part.range.end - part.range.start).sum();
        let grant = read
            .link
            .hold(
                &chosen,
                |hold| Pin {
                    incarnation: read.link.incarnation,
                    hold,
                    ranges: read.ranges,
                    view: true,
                },
                deadline,
            )
            .await;
        let grant = grant.map_err(|error| GetFailure(Some(unit), error))?;
        grant.check(bytes as usize)?;
        context.moved(&read.link, Some(&chosen), bytes, None);
        Ok::<_, GetFailure>((unit, Pieces::new(chosen.channel.view(grant)?)))
    });
    match try_join_all(pins).await {
        Err(GetFailure(_, error)) if error.kind() == ErrorKind::Full => Ok(None),
        pinned => Ok(Some(pinned?.into_iter().collect())),
    }
}

/// Adds a column's ranges, and returns how many bytes come from which unit, in order.
fn want_column(
    reads: &mut Reads,
    finder: &Finder,
    located: &Located,
    column: &ColumnLayout,
) -> Result<Vec<(UnitId, usize)>> {
    let mut stretches: Vec<(UnitId, usize)> = Vec::new();
    for run in &column.runs {
        let put_data = located.puts.get(run.put_data as usize);
        finder.parts(put_data, run.offset..run.offset + run.bytes(), |unit, part| {
            let bytes = (part.range.end - part.range.start) as usize;
            reads.want(finder.context, unit, part);
            match stretches.last_mut() {
                Some((last, total)) if *last == unit.id => *total += bytes,
                _ => stretches.push((unit.id, bytes)),
            }
        })?;
    }
    Ok(stretches)
}

/// A cell lies in several pieces when it was larger than any free range, or than a unit.
fn splits_a_cell(column: &Column) -> bool {
    let mut pieces = column.pieces.iter().map(|piece| piece.len() as u64);
    let mut left = 0;
    column.pieces.len() > 1
        && column.cell_types().map(|cell_type| cell_type.bytes()).filter(|&bytes| bytes > 0).any(
            |bytes| {
                if left == 0 {
                    left = pieces.next().unwrap_or(0);
                }
                left.checked_sub(bytes).map(|rest| left = rest).is_none()
            },
        )
}
