//! `show`: one row's tags, shapes and first values. It fetches no more of the row than it prints.

use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome, table};
use tensorferry_inspect::Inspector;
use tensorferry_protocol::{
    ExtentId,
    cluster::{ClusterView, UnitState, ViewCluster},
    controller::{FieldChoice, Locate, Located, Selection},
    layout::Run,
    limits::LINK_SILENCE,
    readable::{self, printable},
    unit::{ExtentRange, Fetch},
};
use tensorferry_transport::message::Deadline;

use super::{
    cluster::FileOptionOrAddress,
    values::{FIRST_BYTES, first_values, tags_json},
};
use crate::{Element, ErrorKind};

#[derive(Args)]
pub(super) struct Show {
    /// The row's partition
    partition: String,
    /// The row's key, or else its id
    #[arg(allow_hyphen_values = true)]
    key: String,
    #[command(flatten)]
    cluster: FileOptionOrAddress,
}

impl Show {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let cluster = self.cluster.find()?.inspector();
        let row = match self.locate(&cluster).await {
            Err(error) if matches!(error.kind(), ErrorKind::MissingRow | ErrorKind::Lost) => {
                eprintln!("error: {error}");
                return Ok(Outcome::Failure);
            }
            row => row?,
        };
        let view = cluster.ask_controller(&ViewCluster).await?;
        let (mut fields, mut lines) = (Vec::new(), Vec::new());
        for (field, run) in row.columns.iter().flat_map(|at| Some((&at.field, at.runs.first()?))) {
            let (element, shape, bytes) =
                (&run.cell_type.element, &run.cell_type.shape, run.bytes());
            let first = first_values(element, &front(&cluster, &view, &row, run).await?);
            let kind = match element {
                Element::Blob(encoding) => encoding,
                _ => element.dtype_name().unwrap_or_default(),
            };
            let (sides, size) = (format!("{shape:?}"), readable::bytes(bytes as f64));
            lines.push([field.clone(), kind.into(), sides, size, first.to_string()]);
            fields.push(json!({
                "name": field, "dtype": kind, "shape": shape, "bytes": bytes, "first_values": first,
            }));
        }
        let (id, key, tags) =
            (row.ids[0], Value::from(row.keys[0].clone()), tags_json(&row.tags[0]));
        let document = json!({ "format": 1, "id": id, "key": key, "tags": tags, "fields": fields });
        context.print(&document, || {
            let [key, tags] = [key, tags].map(|value| printable(&value.to_string()));
            let fields = table(["field", "dtype", "shape", "size", "first values"], lines);
            format!("id    {id}\nkey   {key}\ntags  {tags}\n\n{fields}")
        })?;
        Ok(Outcome::Success)
    }

    async fn locate(&self, cluster: &Inspector) -> crate::Result<Located> {
        let locate = async |rows| {
            let (partition, fields) = (self.partition.clone(), FieldChoice::Common);
            let locate = Locate { partition, rows, fields, skip_missing: false, with_tags: true };
            cluster.ask_controller(&locate).await
        };
        match (locate(Selection::Keys(vec![self.key.clone()])).await, self.key.parse()) {
            (Err(error), Ok(id)) if error.kind() == ErrorKind::MissingRow => {
                locate(Selection::Ids(vec![id])).await
            }
            (by_key, _) => by_key,
        }
    }
}

/// The first bytes of a cell, as far as they lie in one extent.
async fn front(cluster: &Inspector, view: &ClusterView, row: &Located, run: &Run) -> Result<Bytes> {
    let Some(put) = row.puts.get(run.put_data as usize).filter(|_| run.bytes() > 0) else {
        return Ok(Bytes::new());
    };
    let mut start = run.offset;
    for (index, extent) in (0..).zip(&put.extents) {
        if start >= extent.bytes {
            start -= extent.bytes;
            continue;
        }
        let range = start..extent.bytes.min(start + run.bytes().min(FIRST_BYTES));
        let ranges = vec![ExtentRange { extent: ExtentId { put: put.id, index }, range }];
        let copies = view.units.iter().filter(|unit| extent.copies.contains(&unit.id));
        let Some(unit) = copies.min_by_key(|unit| unit.state == UnitState::Down) else { break };
        let fetch = Fetch { incarnation: Some(unit.identity.incarnation), ranges };
        let (unit, deadline) = (cluster.unit(&unit.identity), Deadline::after(LINK_SILENCE));
        return Ok(unit.call_with(&fetch, Bytes::new(), deadline).await?.1);
    }
    anyhow::bail!("the row has just moved; try again")
}
