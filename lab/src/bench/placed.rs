//! A node's writers and readers, as one `bench` command uses them.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use tensorferry_actors::client::Client;
use tensorferry_memory::machine;
use tensorferry_protocol::{
    ErrorKind, Result, Transport, readable, request, snapshot::LinkSnapshot,
};
use tensorferry_transport::message::Deadline;

/// The name under which a node answers `bench`.
pub const BENCH: &str = "@bench";

/// Whose trial it is, and where its rows are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The name of the writer or reader.
    pub actor: String,
    pub partition: String,
    /// For every link, whatever the deployment says.
    pub transport: Option<Transport>,
}

/// Asks a node to remove the rows and free the buffers of this connection's trials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndTrials;
request!(EndTrials, "end_trials" => ());

pub struct PlacedClients {
    placed: Arc<[(String, Client)]>,
    /// Further clients like a placed one, by its name. They last as long as the connection.
    others: HashMap<String, Vec<Client>>,
    /// The client and the partition of the last trial.
    used: Option<(Client, String)>,
}

impl PlacedClients {
    pub fn new(placed: Arc<[(String, Client)]>) -> Self {
        Self { placed, others: HashMap::new(), used: None }
    }

    pub fn named(&self, actor: &str) -> Result<&Client> {
        let absent = || ErrorKind::Unavailable.error(format!("the node has no actor {actor:?}"));
        Ok(&self.placed.iter().find(|(name, _)| name == actor).ok_or_else(absent)?.1)
    }

    /// The actor itself, and as many like it as make `count`.
    pub fn take(
        &mut self,
        assignment: &Assignment,
        count: usize,
        deadline: Deadline,
    ) -> Result<Vec<Client>> {
        let Assignment { actor, partition, transport } = assignment;
        let first = self.named(actor)?.clone();
        self.used = Some((first.clone(), partition.clone()));
        let others = self.others.entry(actor.clone()).or_default();
        while others.len() + 1 < count {
            others.push(first.another(format!("{actor}-bench-{}", others.len() + 1))?);
        }
        let clients = [&first].into_iter().chain(&*others).take(count);
        Ok(clients
            .map(|client| on(&client.with_timeout(deadline.remaining()), *transport))
            .collect())
    }

    /// The reader's node removes the rows too, in case the writer's and the command have both gone.
    pub async fn end(&mut self) -> Result<()> {
        if let Some((client, partition)) = &self.used {
            client.release_buffers().await?;
            client.clear_partition(partition).await?;
        }
        self.used = None;
        Ok(())
    }
}

pub fn on(client: &Client, transport: Option<Transport>) -> Client {
    transport.map_or(client.clone(), |transport| client.with_transport(transport))
}

/// Refuses buffers that would make the kernel kill this node.
pub fn check_memory(actor: &str, needed: u64) -> Result<()> {
    let available = machine::available_memory_bytes();
    if needed <= available / 10 * 9 {
        return Ok(());
    }
    let [needed, available] = [needed, available].map(|bytes| readable::bytes(bytes as f64));
    Err(ErrorKind::Full.error(format!("{actor} needs {needed}, and its host has {available}")))
}

/// The links that have carried payload since `before`.
pub fn used_links(before: &[LinkSnapshot], mut now: Vec<LinkSnapshot>) -> Vec<LinkSnapshot> {
    let earlier =
        |link: &LinkSnapshot| before.iter().find(|it| it.to == link.to).map_or(0, |it| it.bytes);
    now.retain(|link| link.bytes > earlier(link));
    now
}
