//! One node's snapshots in Prometheus's text format.
//!
//! No label names a client, or a partition other than a cache, since jobs make new ones without end.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use tensorferry_protocol::{
    ActorKind,
    cluster::UnitState,
    progress::{CacheCounts, Progress},
    snapshot::{ActorSnapshot, Latencies, Members},
};

use crate::ActorStatus;

/// How many tasks, and how many fields and caches, get a label of their own in a node's life.
const NAMES: usize = 64;
const OTHER: &str = "(other)";
const BOUNDS_MICROS: [u64; 20] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 15_000_000, 60_000_000,
];

type Labels<'a> = [(&'static str, &'a str)];

/// Remembers which users' names have become labels.
#[derive(Default)]
pub(crate) struct Exporter {
    tasks: Names,
    fields: Names,
    caches: Names,
}

#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn label<'a>(&mut self, name: &'a str) -> &'a str {
        let known = self.0.contains(name) || (self.0.len() < NAMES && self.0.insert(name.into()));
        if known { name } else { OTHER }
    }
}

#[derive(Default)]
struct TaskTotals {
    ready: u64,
    leased: u64,
    consumed: u64,
    set_aside: u64,
    waiters: u64,
    longest_wait: Duration,
    oldest_lease: Duration,
}

impl Exporter {
    /// `controller` is what the controller knows, if it is among `actors`.
    pub(crate) fn render(
        &mut self,
        cluster: &str,
        actors: &[ActorStatus],
        controller: Option<&(Members, Progress)>,
    ) -> String {
        let mut out = Families::default();
        let build = [("cluster", cluster), ("version", env!("CARGO_PKG_VERSION"))];
        out.gauge("build_info", "Always 1.", &build, 1);
        for ActorStatus { placed, snapshot, .. } in actors {
            let who =
                [("actor", &*placed.name), ("kind", placed.kind.name()), ("node", &placed.node)];
            out.gauge("actor_up", "Whether the actor answers.", &who, snapshot.is_some().into());
            if let Some(snapshot) = snapshot {
                out.seconds(
                    "actor_uptime_seconds",
                    "Time since it started.",
                    &who,
                    snapshot.uptime,
                );
                out.actor(snapshot);
            }
        }
        if let Some((members, progress)) = controller {
            out.controller(members, progress);
            self.tasks(&mut out, progress);
            self.caches(&mut out, progress);
        }
        let families: Vec<_> = out.0.into_values().collect();
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a metric")
    }

    fn tasks(&mut self, out: &mut Families, progress: &Progress) {
        let mut tasks = BTreeMap::<_, TaskTotals>::new();
        let mut fields = BTreeMap::<_, u64>::new();
        for partition in &progress.partitions {
            for task in &partition.tasks {
                let totals = tasks.entry(self.tasks.label(&task.name)).or_default();
                totals.ready += task.ready;
                totals.leased += task.leased;
                totals.consumed += task.consumed;
                totals.set_aside += task.set_aside;
                let oldest = task.leases.first().map(|lease| lease.age).unwrap_or_default();
                totals.oldest_lease = totals.oldest_lease.max(oldest);
            }
            for waiter in &partition.waiters {
                let task = waiter.task.as_ref().map_or("(none)", |task| self.tasks.label(task));
                let totals = tasks.entry(task).or_default();
                totals.waiters += 1;
                totals.longest_wait = totals.longest_wait.max(waiter.waited);
                for (field, _) in &waiter.shortage.lacking {
                    *fields.entry(self.fields.label(field)).or_default() += 1;
                }
            }
        }
        let mut consumed = BTreeMap::<_, u64>::new();
        for task in &progress.tasks {
            *consumed.entry(self.tasks.label(&task.name)).or_default() += task.consumed;
        }
        for (task, rows) in consumed {
            let help = "Rows consumed, in partitions that are gone too.";
            out.counter("task_consumed_rows_total", help, &[("task", task)], rows);
        }
        for (task, totals) in tasks {
            let TaskTotals { ready, leased, consumed, set_aside, waiters, longest_wait, .. } =
                totals;
            let states = ["ready", "leased", "consumed", "set_aside"];
            for (state, rows) in states.into_iter().zip([ready, leased, consumed, set_aside]) {
                let labels = [("task", task), ("state", state)];
                out.gauge("task_rows", "A task's rows in all partitions.", &labels, rows);
            }
            let task = [("task", task)];
            out.gauge("task_waiters", "Requests that wait for rows.", &task, waiters);
            out.seconds("task_wait_seconds", "The longest wait under way.", &task, longest_wait);
            out.seconds(
                "task_lease_age_seconds",
                "Of the oldest lease.",
                &task,
                totals.oldest_lease,
            );
        }
        for (field, waiters) in fields {
            let help = "Requests that wait for rows which lack the field.";
            out.gauge("field_waiters", help, &[("field", field)], waiters);
        }
    }

    fn caches(&mut self, out: &mut Families, progress: &Progress) {
        let mut caches = BTreeMap::<_, CacheCounts>::new();
        for partition in &progress.partitions {
            let Some(counts) = partition.cache else { continue };
            let sum = caches.entry(self.caches.label(&partition.summary.name)).or_default();
            sum.hits += counts.hits;
            sum.misses += counts.misses;
            sum.evictions += counts.evictions;
        }
        for (cache, CacheCounts { hits, misses, evictions }) in caches {
            let cache = [("cache", cache)];
            out.counter("cache_hits_total", "Rows that lookups found.", &cache, hits);
            out.counter("cache_misses_total", "Rows that lookups did not find.", &cache, misses);
            out.counter("cache_evictions_total", "Rows that the cache dropped.", &cache, evictions);
        }
    }
}

#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn actor(&mut self, actor: &ActorSnapshot) {
        let who = [("actor", &*actor.name), ("kind", actor.kind.name()), ("node", &actor.node)];
        self.gauge("mailbox_depth", "Messages in the mailbox.", &who, actor.mailbox_depth);
        self.histogram("mailbox_wait_seconds", "Time in the mailbox.", &who, &actor.mailbox_wait);
        self.counter("received_bytes_total", "Payload received.", &who, actor.bytes_in);
        self.counter("sent_bytes_total", "Payload sent.", &who, actor.bytes_out);
        for (message, counts) in &actor.messages {
            let what = [&who[..], &[("message", message)]].concat();
            self.counter("messages_total", "Messages answered.", &what, counts.count);
            let help = "Time from a message's arrival to its reply.";
            self.histogram("message_duration_seconds", help, &what, &counts.latencies);
            for (error, &count) in &counts.errors {
                let labels = [&what[..], &[("error", error)]].concat();
                self.counter("errors_total", "Messages answered with an error.", &labels, count);
            }
        }
        let mut links = BTreeMap::<_, u64>::new();
        for link in &actor.links {
            *links.entry(link.state()).or_default() += 1;
        }
        for (transport, count) in links {
            let labels = [&who[..], &[("transport", transport)]].concat();
            self.gauge("links", "Links to units, as they were last used.", &labels, count);
        }
        let Some(memory) = actor.memory else { return };
        self.gauge("unit_capacity_bytes", "The arena's size.", &who, memory.capacity_bytes);
        self.gauge("unit_used_bytes", "Bytes in extents.", &who, memory.used_bytes);
        self.gauge("unit_pinned_bytes", "Bytes under a hold.", &who, memory.pinned_bytes);
        self.gauge("unit_free_bytes", "Bytes that a put can have.", &who, memory.free_bytes);
        self.gauge("unit_extents", "Extents in the arena.", &who, memory.extents);
        let Some(disk) = &actor.disk else { return };
        self.gauge("disk_capacity_bytes", "The most that it uses.", &who, disk.capacity_bytes);
        self.gauge("disk_used_bytes", "Bytes on disk.", &who, disk.used_bytes);
        self.gauge("disk_unwritten_bytes", "Bytes not yet on disk.", &who, disk.unwritten_bytes);
        self.counter("disk_hits_total", "Reads that memory served.", &who, disk.hits);
        self.counter("disk_misses_total", "Reads that waited for the disk.", &who, disk.misses);
        let help = "Pages that failed their checksums.";
        self.counter("disk_damaged_pages_total", help, &who, disk.damaged_pages);
        let is_failing = disk.failure.is_some().into();
        self.gauge("disk_failing", "Whether it cannot be written or read.", &who, is_failing);
    }

    fn controller(&mut self, Members { actors, view, .. }: &Members, progress: &Progress) {
        let is_known = |name| view.units.iter().any(|unit| unit.identity.name == name);
        let mut placed = actors.iter().filter(|actor| actor.kind == ActorKind::Storage);
        let is_healthy = placed.all(|unit| is_known(&*unit.name))
            && view.units.iter().all(|unit| unit.state != UnitState::Down)
            && !progress.is_failing();
        let help = "Whether all units report, no row is lost and no change is refused.";
        self.gauge("healthy", help, &[], is_healthy.into());
        let is_refusing = progress.refusal.is_some().into();
        self.gauge("refusing_changes", "Whether every change is refused.", &[], is_refusing);
        let outdated = progress.empty_start.as_ref().map_or(0, |start| start.clients.len() as u64);
        self.gauge("outdated_clients", "Clients from before an empty restart.", &[], outdated);
        for (name, state) in
            [("up", UnitState::Up), ("down", UnitState::Down), ("draining", UnitState::Draining)]
        {
            let count = view.units.iter().filter(|unit| unit.state == state).count() as u64;
            self.gauge("units", "Units that the controller knows.", &[("state", name)], count);
        }
        let Progress { partitions, waiting_puts, client_totals: clients, redundancy, .. } =
            progress;
        clients.actors.iter().for_each(|total| self.actor(total));
        for (transport, &count) in &clients.links {
            let help = "Links from users' processes to units, as they were last used.";
            self.gauge("client_links", help, &[("transport", transport)], count);
        }
        let (rows, bytes) = partitions.iter().fold((0, 0), |(rows, bytes), partition| {
            (rows + partition.summary.rows, bytes + partition.summary.bytes)
        });
        self.gauge("clients", "Clients in users' processes.", &[], clients.count);
        self.gauge("partitions", "Those that exist or are awaited.", &[], partitions.len() as u64);
        self.gauge("rows", "Rows in all partitions.", &[], rows);
        self.gauge("stored_bytes", "Bytes in one copy of every cell.", &[], bytes);
        self.gauge("short_bytes", "Bytes that lack a copy.", &[], redundancy.short_bytes);
        self.gauge("lost_bytes", "Bytes that have no copy left.", &[], redundancy.lost_bytes);
        self.gauge("waiting_puts", "Puts that wait for room.", &[], waiting_puts.len() as u64);
        let held_back = partitions.iter().flat_map(|at| &at.held_back).map(|at| at.puts).sum();
        self.gauge("held_back_puts", "Puts that wait at a partition's limit.", &[], held_back);
        let longest = waiting_puts.first().map(|put| put.waited).unwrap_or_default();
        self.seconds("put_wait_seconds", "The longest wait for room under way.", &[], longest);
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: &Labels, value: u64) {
        self.level(name, help, labels, value as f64);
    }

    fn seconds(&mut self, name: &'static str, help: &str, labels: &Labels, time: Duration) {
        self.level(name, help, labels, time.as_secs_f64());
    }

    fn level(&mut self, name: &'static str, help: &str, labels: &Labels, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: &Labels, value: u64) {
        let mut counter = Counter::default();
        counter.set_value(value as f64);
        self.add(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    fn histogram(&mut self, name: &'static str, help: &str, labels: &Labels, times: &Latencies) {
        let (mut rest, mut within) = (times.buckets().peekable(), 0);
        let buckets = BOUNDS_MICROS.map(|micros| {
            let bound = Duration::from_micros(micros);
            while let Some((_, count)) = rest.next_if(|&(time, _)| time <= bound) {
                within += count;
            }
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(micros as f64 / 1e6);
            bucket.set_cumulative_count(within);
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.into());
        histogram.set_sample_count(times.count());
        let sum = times.buckets().map(|(time, count)| time.as_secs_f64() * count as f64);
        histogram.set_sample_sum(sum.fold(0.0, |sum, part| sum + part));
        self.add(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &str,
        kind: MetricType,
        labels: &Labels,
    ) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("tensorferry_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pairs = labels.iter().filter(|(_, value)| !value.is_empty()).map(|&(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        let metrics = family.mut_metric();
        metrics.push(Metric::from_label(pairs.collect()));
        metrics.last_mut().expect("just pushed")
    }
}
