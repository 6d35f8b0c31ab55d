//! `ls` and `clear`: the partitions, and the rows of one.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome, table};
use tensorferry_protocol::readable::{self, count};

use super::{cluster::FileOptionOrAddress, conditions::parse_condition, values::tags_json};
use crate::{ClearWhere, Client, ListOptions, ListedRow, PartitionSummary, TagFilter};

/// A listing for people cuts the tags of a row to this many letters.
const TAGS_SHOWN: usize = 120;

#[derive(Args)]
pub(super) struct Ls {
    /// Lists this partition's rows, in place of the partitions
    partition: Option<String>,
    /// Only rows whose tag meets this, such as 'step>=5'. Give it again for more conditions
    #[arg(long = "where", value_name = "CONDITION", requires = "partition", value_parser = parse_condition)]
    conditions: Vec<TagFilter>,
    /// Only rows that have lost a cell with its unit
    #[arg(long, requires = "partition")]
    lost: bool,
    /// At most this many rows, or 0 for all [default: 200, or all with --json]
    #[arg(long, value_name = "N", requires = "partition")]
    limit: Option<usize>,
    #[command(flatten)]
    cluster: FileOptionOrAddress,
}

#[derive(Args)]
pub(super) struct Clear {
    /// The partition to remove, with its rows and what its tasks have had
    #[arg(required_unless_present = "lost")]
    partition: Option<String>,
    /// Removes only the rows whose tag meets this, unless they are on lease
    #[arg(long = "where", value_name = "CONDITION", requires = "partition", value_parser = parse_condition)]
    conditions: Vec<TagFilter>,
    /// Removes only the rows that have lost a cell, even on lease. With no partition, from all
    #[arg(long)]
    lost: bool,
    #[command(flatten)]
    cluster: FileOptionOrAddress,
}

/// Says so if there is no such partition, since a misspelt name would look like an empty one.
async fn exists(client: &Client, name: &str) -> Result<bool> {
    let exists = client.partitions().await?.iter().any(|partition| partition.name == name);
    if !exists {
        let message = format!("there is no partition {name:?}; `tensorferry ls` lists them");
        eprintln!("error: {}", readable::with_marks(message));
    }
    Ok(exists)
}

/// By partition, leaving out those that have lost no row.
pub(super) async fn count_lost(client: &Client) -> Result<BTreeMap<String, u64>> {
    let mut counts = BTreeMap::new();
    if client.redundancy().await?.lost_bytes > 0 {
        for PartitionSummary { name, .. } in client.partitions().await? {
            let rows = client.list_with(&name, ListOptions::new().lost()).await?.len() as u64;
            counts.extend((rows > 0).then_some((name, rows)));
        }
    }
    Ok(counts)
}

/// For conditions that no row met, since a misspelt tag would look like a value that none has.
async fn note_unknown_tags(
    client: &Client,
    partition: &str,
    conditions: &[TagFilter],
) -> Result<()> {
    let first = async |options: ListOptions| client.list_with(partition, options.limit(1)).await;
    for tag in conditions.iter().map(TagFilter::tag) {
        if first(ListOptions::new().filter(TagFilter::present(tag))).await?.is_empty()
            && let Some(row) = first(ListOptions::new()).await?.first()
        {
            let names = Vec::from_iter(row.tags.keys().map(|name| format!("{name:?}")));
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            let note = format!("no row has the tag {tag:?}; the first row has {names}");
            eprintln!("note: {}", readable::with_marks(note));
        }
    }
    Ok(())
}

fn meeting(conditions: &[TagFilter]) -> ListOptions {
    conditions.iter().cloned().fold(ListOptions::new(), ListOptions::filter)
}

impl Ls {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let client = self.cluster.find()?.client("ls").await?;
        let outcome = match &self.partition {
            Some(partition) => self.list_rows(&client, partition, context).await,
            None => list_partitions(&client, context).await,
        };
        client.close().await;
        outcome
    }

    async fn list_rows(
        &self,
        client: &Client,
        partition: &str,
        context: &Context,
    ) -> Result<Outcome> {
        if !exists(client, partition).await? {
            return Ok(Outcome::Failure);
        }
        let limit = self.limit.unwrap_or(if context.json { 0 } else { 200 });
        let limit = if limit == 0 { usize::MAX } else { limit };
        let options = meeting(&self.conditions);
        let options = if self.lost { options.lost() } else { options };
        let mut rows = client.list_with(partition, options.limit(limit.saturating_add(1))).await?;
        if rows.is_empty() {
            note_unknown_tags(client, partition, &self.conditions).await?;
        }
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let listed = Value::from_iter(rows.iter().map(|ListedRow { id, key, tags, fields, lost, .. }| {
            json!({ "id": id, "key": key, "fields": fields, "tags": tags_json(tags), "lost": lost })
        }));
        let document =
            json!({ "format": 1, "partition": partition, "rows": listed, "more": has_more });
        context.print(&document, || {
            let lines = rows.iter().map(|row| {
                let mut tags = tags_json(&row.tags).to_string();
                if let Some((end, _)) = tags.char_indices().nth(TAGS_SHOWN) {
                    tags.replace_range(end.., "…");
                }
                let key = row.key.clone().unwrap_or_else(|| "-".into());
                let mark = if row.lost { " (lost)" } else { "" };
                [row.id.to_string(), key, row.fields.join(", ") + mark, tags]
            });
            table(["id", "key", "fields", "tags"], lines)
        })?;
        if has_more {
            eprintln!("there are more rows; --limit 0 shows them all");
        }
        Ok(Outcome::Success)
    }
}

async fn list_partitions(client: &Client, context: &Context) -> Result<Outcome> {
    let (partitions, lost) = (client.partitions().await?, count_lost(client).await?);
    let listed = Value::from_iter(partitions.iter().map(|partition| {
        let mut listed = json!(partition);
        listed["lost_rows"] = lost.get(&partition.name).copied().unwrap_or(0).into();
        listed
    }));
    context.print(&json!({ "format": 1, "partitions": listed }), || {
        let lines = partitions.iter().map(|PartitionSummary { name, rows, bytes, sealed }| {
            let state = if *sealed { "sealed" } else { "open" };
            let state = match lost.get(name) {
                Some(&rows) => format!("{state}, {} lost", count(rows, "row")),
                None => state.into(),
            };
            [name.clone(), rows.to_string(), readable::bytes(*bytes as f64), state]
        });
        table(["partition", "rows", "size", "state"], lines)
    })?;
    Ok(Outcome::Success)
}

impl Clear {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let client = self.cluster.find()?.client("clear").await?;
        let removed = self.clear(&client).await;
        client.close().await;
        let Some(rows) = removed? else { return Ok(Outcome::Failure) };
        let document = json!({ "format": 1, "partition": self.partition, "rows": rows });
        context.print(&document, || format!("removed {}", count(rows, "row")))?;
        Ok(Outcome::Success)
    }

    async fn clear(&self, client: &Client) -> Result<Option<u64>> {
        let Self { partition, conditions, lost, .. } = self;
        let rows = ClearWhere::new(conditions.clone());
        let rows = if *lost { rows.lost().leased() } else { rows };
        let Some(partition) = partition else {
            let mut removed = 0;
            for name in count_lost(client).await?.keys() {
                removed += client.clear_where(name, rows.clone()).await?;
            }
            return Ok(Some(removed));
        };
        if !exists(client, partition).await? {
            return Ok(None);
        } else if conditions.is_empty() && !lost {
            return Ok(Some(client.clear_partition(partition).await?));
        }
        let removed = client.clear_where(partition, rows).await?;
        if removed == 0 {
            note_unknown_tags(client, partition, conditions).await?;
            if !lost && !client.list_with(partition, meeting(conditions).limit(1)).await?.is_empty()
            {
                eprintln!("note: rows meet the conditions, but a task is working on them");
            }
        }
        Ok(Some(removed))
    }
}
