//! What operators are told: events, counts, holders and stalls.

use std::time::Duration;

use tensorferry_protocol::{
    ErrorKind,
    controller::{Commit, Destination, FieldChoice, Locate},
    copies::{Drain, DrainMode, DrainStep},
    events::EventKind::{self, *},
    lease::LeaseTerms,
    progress::{CacheCounts, Progress, ViewProgress},
    queue::{AwaitFields, Retention, SetRetention, Take},
};

use super::{
    copies::{copy_order, pass, put_on, report, three_nodes},
    rig::{CAPACITY, CELL, Rig, keys, leased, names, take},
    room::await_room,
};

const SECOND: Duration = Duration::from_secs(1);

fn told(rig: &mut Rig) -> Vec<(EventKind, String)> {
    std::iter::from_fn(|| rig.catalog.next_notice()).map(|at| (at.kind, at.message)).collect()
}

fn kinds(rig: &mut Rig) -> Vec<EventKind> {
    told(rig).into_iter().map(|(kind, _)| kind).collect()
}

fn progress(rig: &mut Rig) -> Progress {
    rig.ask(ViewProgress { each_client: false }).unwrap()
}

fn retain(rig: &mut Rig, retention: Retention) {
    rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
}

const CACHE: Retention = Retention::Cache { expire_after: None, capacity_bytes: None };

#[test]
fn a_lost_unit_and_the_rebuild_are_each_told_once() {
    let mut rig = three_nodes(2);
    let extent = put_on(&mut rig, &["x"], &[0, 1]).unwrap();
    assert_eq!(kinds(&mut rig), [UnitJoined; 3]);
    pass(&mut rig, 22 * SECOND, &[1, 2]);
    let order = copy_order(&mut rig, 2);
    report(&mut rig, &order, Ok(vec![(extent, CELL)])).unwrap();
    pass(&mut rig, SECOND, &[1, 2]);
    assert_eq!(kinds(&mut rig), [UnitDown, CopiesShort, UnitGivenUp, CopiesRebuilt]);
}

#[test]
fn an_expired_lease_and_a_closed_session_name_their_client() {
    let mut rig = Rig::new();
    rig.append(3, &["a"]);
    let terms = LeaseTerms { timeout: Some(2 * SECOND), max_attempts: None };
    rig.take(Take { terms, ..leased(1) });
    rig.take(leased(2));
    told(&mut rig);
    pass(&mut rig, SECOND, &[0]);
    let leases = progress(&mut rig).partitions.remove(0).tasks.remove(0).leases;
    let held = leases.iter().map(|lease| (&*lease.holder, lease.rows, lease.age.as_secs()));
    assert_eq!(Vec::from_iter(held), [("client-1", 1, 1), ("client-1", 2, 1)]);
    pass(&mut rig, 31 * SECOND, &[0]);
    let [(LeaseExpired, lease), (SessionClosed, session)] = &told(&mut rig)[..] else { panic!() };
    assert!(lease.starts_with(r#"the lease of "client-1" on 1 row of partition "p""#), "{lease}");
    assert!(session.ends_with("silent for 30s; its leases on 2 rows end"), "{session}");
}

#[test]
fn the_count_of_consumed_rows_outlasts_the_rows_and_a_restart() {
    let mut rig = Rig::new();
    retain(&mut rig, Retention::UntilConsumedBy(names(&["t"])));
    rig.append(5, &["a"]);
    for _ in 0..2 {
        rig.take(leased(2));
        rig.acknowledge(rig.sequence).unwrap();
    }
    rig.pass(2 * SECOND);
    let totals = progress(&mut rig).tasks.remove(0);
    assert_eq!((&*totals.name, totals.consumed, totals.rows_per_second), ("t", 4, 2.0));
    rig.restart();
    let partition = progress(&mut rig).partitions.remove(0);
    assert_eq!((partition.summary.rows, partition.tasks[0].consumed), (1, 4));
}

#[test]
fn a_task_that_polls_is_waiting_until_it_is_served_or_gives_up() {
    let mut rig = Rig::new();
    rig.append(2, &["a", "reward"]);
    let mut misspelt = take(2);
    misspelt.wanted.fields = names(&["rewrad"]);
    let poll = |rig: &mut Rig| {
        for _ in 0..3 {
            rig.take(misspelt.clone());
            pass(rig, SECOND, &[0]);
        }
        progress(rig).partitions.remove(0).waiters
    };
    let waiter = poll(&mut rig).remove(0);
    assert_eq!((waiter.waited, waiter.shortage.present), (3 * SECOND, names(&["a", "reward"])));
    pass(&mut rig, 3 * SECOND, &[0]);
    assert_eq!(progress(&mut rig).partitions[0].waiters, []);
    assert_eq!(poll(&mut rig).len(), 1);
    rig.take(take(1));
    assert_eq!(progress(&mut rig).partitions[0].waiters, []);
}

#[test]
fn a_row_that_does_not_exist_lacks_no_field() {
    let mut rig = Rig::new();
    rig.put(&["x"], &["a"]);
    let (rows, fields) = (keys(&["x", "y"]), names(&["a"]));
    let ticket = rig.send(AwaitFields { partition: "p".into(), rows, fields, wait: SECOND });
    let shortage = progress(&mut rig).partitions.remove(0).waiters.remove(0).shortage;
    assert_eq!((shortage.ready, shortage.missing, shortage.lacking), (1, 1, vec![]));
    rig.pass(SECOND);
    let error = rig.reply::<()>(ticket).unwrap().unwrap_err();
    assert!(error.to_string().ends_with(r#": row "y" does not exist"#), "{error}");
}

#[test]
fn a_full_store_is_told_once_and_names_many_small_partitions() {
    let mut rig = Rig::new();
    for step in 0..120 {
        let commit = rig.commit_of(Destination::New(1), &["a"]);
        rig.change(Commit { partition: format!("run/step-{step}"), ..commit }).unwrap();
    }
    told(&mut rig);
    rig.patience = 3 * SECOND;
    let ticket = await_room(&mut rig, 10 * CELL);
    for _ in 0..4 {
        rig.poll(0, CAPACITY - 120 * CELL, vec![]);
        rig.pass(SECOND);
    }
    let error = rig.reply::<()>(ticket).unwrap().unwrap_err();
    assert!(
        error.to_string().contains(r#"120 partitions named "run/step-*" hold 960 B"#),
        "{error}"
    );
    rig.pass(2 * SECOND);
    rig.append(1, &["a"]);
    assert_eq!(kinds(&mut rig), [StoreFull, StoreHasRoom]);
}

#[test]
fn a_cache_drops_a_prompts_tail_first_and_counts_what_it_does() {
    let mut rig = Rig::new();
    retain(&mut rig, Retention::Cache { expire_after: None, capacity_bytes: Some(4 * CELL) });
    rig.put(&["0", "1", "2", "3"], &["a"]);
    let (rows, fields) = (keys(&["0", "1", "2", "3", "4"]), FieldChoice::Common);
    let partition = "p".into();
    rig.ask(Locate { partition, rows, fields, skip_missing: true, with_tags: false }).unwrap();
    rig.put(&["x"], &["a"]);
    rig.put(&["y"], &["a"]);
    assert_eq!(rig.ids(), [0, 1, 4, 5]);
    let counts = CacheCounts { hits: 4, misses: 1, evictions: 2 };
    assert_eq!(progress(&mut rig).partitions[0].cache, Some(counts));
    told(&mut rig);
    pass(&mut rig, 11 * SECOND, &[0]);
    let sum = r#"cache "p" dropped 2 rows (16 B) in 10s, to stay within its capacity"#;
    assert_eq!(told(&mut rig), [(Evicted, sum.into())]);
}

#[test]
fn only_a_drain_that_may_evict_empties_a_unit_whose_cache_has_nowhere_to_go() {
    let mut rig = Rig::new();
    retain(&mut rig, CACHE);
    rig.append(3, &["a"]);
    let drain = |rig: &mut Rig, step| rig.ask(Drain { units: names(&["store"]), step });
    let refusal = drain(&mut rig, DrainStep::Begin(DrainMode::Whole)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    assert_eq!(drain(&mut rig, DrainStep::Measure), Ok(Some(3 * CELL)));
    drain(&mut rig, DrainStep::Begin(DrainMode::Evicting)).unwrap();
    pass(&mut rig, SECOND, &[0]);
    assert_eq!((drain(&mut rig, DrainStep::Watch), rig.ids()), (Ok(Some(0)), vec![]));
}

#[test]
fn a_copy_beyond_replicas_moves_where_it_can_and_holds_up_no_drain() {
    let mut rig = three_nodes(1);
    put_on(&mut rig, &["x"], &[0, 1, 2]).unwrap();
    let drain = |rig: &mut Rig, step| rig.ask(Drain { units: names(&["a"]), step });
    drain(&mut rig, DrainStep::Begin(DrainMode::Whole)).unwrap();
    pass(&mut rig, SECOND, &[0, 1, 2]);
    assert_eq!(drain(&mut rig, DrainStep::Watch), Ok(Some(0)));

    let mut rig = three_nodes(1);
    let extent = put_on(&mut rig, &["x"], &[0, 1]).unwrap();
    pass(&mut rig, 22 * SECOND, &[1, 2]);
    assert_eq!(copy_order(&mut rig, 2).extents, [(extent, CELL)]);
}
