//! How many copies a put makes, and where it would like them.

use std::{collections::HashSet, ops::RangeInclusive};

use tensorferry_protocol::{
    ErrorKind, Result,
    cluster::{ClusterView, UnitIdentity, UnitState},
    limits,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct CopyOptions {
    pub replicas: Option<u32>,
    pub min_replicas: Option<u32>,
    /// Names or addresses, best first.
    pub preferred_nodes: Vec<String>,
}

impl CopyOptions {
    pub(crate) fn check(&self) -> Result<()> {
        limits::PREFERRED_NODES.check(self.preferred_nodes.len())?;
        let problem = match (self.replicas, self.min_replicas) {
            (Some(0), _) => "replicas must be 1 or more".into(),
            (None, Some(_)) => "min_replicas needs replicas".into(),
            (Some(most), Some(fewest)) if !(1..=most).contains(&fewest) => {
                format!("min_replicas must be from 1 to replicas, which is {most}, not {fewest}")
            }
            _ => return Ok(()),
        };
        Err(ErrorKind::InvalidInput.error(problem))
    }

    /// From the fewest copies that will do, to the most that are worth trying for.
    pub(crate) fn replicas_in(&self, cluster: &ClusterView) -> RangeInclusive<u32> {
        let wanted = self.replicas.unwrap_or(1);
        let fewest = self.min_replicas.unwrap_or(wanted).max(cluster.replicas);
        fewest..=wanted.min(cluster.units.len() as u32).max(fewest)
    }

    /// Lower is better. `controller` is the address of the controller's node.
    pub(crate) fn preference(&self, unit: &UnitIdentity, controller: &str) -> usize {
        let names = &self.preferred_nodes;
        names.iter().position(|name| is_on(unit, name, controller)).unwrap_or(names.len())
    }

    /// Whether the view has all the nodes that the put asks for.
    pub(crate) fn has_nodes_in(&self, cluster: &ClusterView, controller: &str) -> bool {
        let up = cluster.units.iter().filter(|unit| unit.state == UnitState::Up);
        let up = up.map(|unit| &unit.identity);
        let has_enough = |replicas| {
            let separation = cluster.separation();
            let domains: HashSet<_> = up.clone().map(|unit| separation.domain(unit)).collect();
            domains.len() >= replicas as usize
        };
        let is_up = |name: &String| up.clone().any(|unit| is_on(unit, name, controller));
        self.replicas.filter(|&replicas| replicas > cluster.replicas).is_none_or(has_enough)
            && self.preferred_nodes.iter().all(is_up)
    }
}

fn is_on(unit: &UnitIdentity, node: &str, controller: &str) -> bool {
    node == unit.node || node == unit.address.as_deref().unwrap_or(controller)
}
