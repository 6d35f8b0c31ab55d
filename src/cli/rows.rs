//! `ls` and `clear`: the partitions, and the rows of one.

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
    /// At most this many rows, or 0 for all [default: 200, or all with --json]
    #[arg(long, value_name = "N", requires = "partition")]
    limit: Option<usize>,
    #[command(flatten)]
    cluster: FileOptionOrAddress,
}

#[derive(Args)]
pub(super) struct Clear {
    /// The partition to remove, with its rows and what its tasks have had
    partition: String,
    /// Removes only the rows whose tag meets this, unless they are on lease
    #[arg(long = "where", value_name = "CONDITION", value_parser = parse_condition)]
    conditions: Vec<TagFilter>,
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
        let options = self.conditions.iter().cloned().fold(ListOptions::new(), ListOptions::filter);
        let mut rows = client.list_with(partition, options.limit(limit.saturating_add(1))).await?;
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let listed = Value::from_iter(rows.iter().map(|ListedRow { id, key, tags, fields, .. }| {
            json!({ "id": id, "key": key, "fields": fields, "tags": tags_json(tags) })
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
                [row.id.to_string(), key, row.fields.join(", "), tags]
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
    let partitions = client.partitions().await?;
    context.print(&json!({ "format": 1, "partitions": partitions }), || {
        let lines = partitions.iter().map(|PartitionSummary { name, rows, bytes, sealed }| {
            let state = if *sealed { "sealed" } else { "open" };
            [name.clone(), rows.to_string(), readable::bytes(*bytes as f64), state.into()]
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
        let Self { partition, conditions, .. } = self;
        Ok(match exists(client, partition).await? {
            false => None,
            true if conditions.is_empty() => Some(client.clear_partition(partition).await?),
            true => Some(client.clear_where(partition, ClearWhere::new(conditions.clone())).await?),
        })
    }
}
