//! How many rows each task has consumed in all partitions, and how fast.

use std::{collections::BTreeMap, time::Instant};

use tensorferry_protocol::{meter::Meter, progress::TaskRate};

/// Jobs may make task names without end, so the one that has been idle longest then gives way.
const MOST_TASKS: usize = 256;
const OTHERS: &str = "(other)";

#[derive(Default)]
pub struct TaskRates {
    by_name: BTreeMap<String, Meter>,
    /// What those that gave way had consumed.
    others: u64,
}

impl TaskRates {
    pub fn add(&mut self, task: String, rows: u64, now: Instant) {
        if self.by_name.len() == MOST_TASKS && !self.by_name.contains_key(&task) {
            let idlest = self.by_name.iter().min_by_key(|(_, meter)| meter.last_used());
            let idlest = idlest.map(|(name, _)| name.clone()).unwrap_or_default();
            self.others += self.by_name.remove(&idlest).map_or(0, |meter| meter.total());
        }
        self.by_name.entry(task).or_insert_with(|| Meter::new(now)).add(rows, now);
    }

    pub fn view(&self, now: Instant) -> Vec<TaskRate> {
        let named = self.by_name.iter().map(|(name, at)| (&**name, at.total(), at.per_second(now)));
        let others = (self.others > 0).then_some((OTHERS, self.others, 0.0));
        let rate = |(name, consumed, rows_per_second): (&str, _, _)| TaskRate {
            name: name.into(),
            consumed,
            rows_per_second,
        };
        named.chain(others).map(rate).collect()
    }
}
