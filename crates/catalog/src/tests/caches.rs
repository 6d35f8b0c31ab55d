use std::time::Duration;

use tensorferry_protocol::{
    ErrorKind,
    controller::{Commit, Destination, FieldChoice, Selection, SetPinned},
    queue::{AckMode, Retention, Seal, SetRetention, Take},
    unit::GRANULE_BYTES,
};

use super::{
    rig::{CELL, Rig, keys, take},
    room::{await_room, await_room_for, outcome},
};

fn cache(expire_after: Option<Duration>, capacity_bytes: Option<u64>) -> Rig {
    let mut rig = Rig::new();
    let retention = Retention::Cache { expire_after, capacity_bytes };
    rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
    rig
}

fn read(rig: &mut Rig, id: u64) {
    rig.locate(Selection::Ids(vec![id]), FieldChoice::Common).unwrap();
}

#[test]
fn a_full_store_evicts_the_least_recently_used_rows_that_are_not_leased() {
    let mut rig = cache(None, None);
    rig.append(1, &["a"]);
    rig.take(Take { hold: AckMode::UntilAcknowledged, ..take(1) });
    (0..4).for_each(|_| _ = rig.append(1, &["a"]));
    read(&mut rig, 1);
    let ticket = await_room(&mut rig, 2 * GRANULE_BYTES);
    rig.orders(0, vec![]);
    assert_eq!(rig.ids(), [0, 1, 4]);
    rig.poll(0, 2 * GRANULE_BYTES, vec![]);
    assert_eq!(outcome(&mut rig, ticket), Some(Ok(())));
    assert_eq!(rig.ids(), [0, 1, 4]);
}

#[test]
fn no_other_partition_loses_a_row_and_a_cache_is_not_emptied_in_vain() {
    let mut rig = cache(None, None);
    rig.append(2, &["a"]);
    let commit = rig.commit_of(Destination::New(50), &["a"]);
    rig.change(Commit { partition: "kept".into(), ..commit }).unwrap();
    await_room(&mut rig, 10 * CELL);
    rig.orders(0, vec![]);
    let progress = rig.catalog.progress(rig.now);
    assert_eq!(Vec::from_iter(progress.iter().map(|at| at.summary.rows)), [50, 2]);
}

#[test]
fn a_row_expires_once_it_has_gone_unused() {
    let second = Duration::from_secs(1);
    let mut rig = cache(Some(4 * second), None);
    rig.append(2, &["a"]);
    rig.pass(3 * second);
    read(&mut rig, 0);
    rig.pass(2 * second);
    assert_eq!(rig.ids(), [0]);
    rig.pass(3 * second);
    assert_eq!(rig.ids(), [0; 0]);
}

#[test]
fn a_cache_stays_within_its_capacity() {
    let mut rig = cache(None, Some(3 * CELL));
    rig.append(3, &["a"]);
    (0..200).for_each(|_| read(&mut rig, 0));
    rig.append(1, &["a"]);
    assert_eq!(rig.ids(), [0, 1, 3]);
}

fn set_pinned(rig: &mut Rig, ids: &[u64], pinned: bool) -> Vec<u32> {
    rig.change(SetPinned { partition: "p".into(), rows: Selection::Ids(ids.into()), pinned })
        .unwrap()
}

#[test]
fn a_pinned_row_is_neither_evicted_nor_expired_even_after_a_restart() {
    let second = Duration::from_secs(1);
    let mut rig = cache(Some(4 * second), Some(4 * CELL));
    rig.change(Commit { pin: true, ..rig.commit_of(Destination::New(1), &["a"]) }).unwrap();
    rig.append(3, &["a"]);
    assert_eq!(set_pinned(&mut rig, &[1, 99, 2], true), [1]);
    set_pinned(&mut rig, &[2], false);
    rig.restart();
    rig.append(1, &["a"]);
    assert_eq!(rig.ids(), [0, 1, 3, 4]);
    await_room(&mut rig, 3 * CELL);
    rig.orders(0, vec![]);
    assert_eq!(rig.ids(), [0, 1, 3, 4], "evicting the two others would not be enough");
    rig.pass(5 * second);
    assert_eq!(rig.ids(), [0, 1]);
    set_pinned(&mut rig, &[0], false);
    rig.pass(5 * second);
    assert_eq!(rig.ids(), [1]);
}

#[test]
fn a_put_pins_only_the_rows_that_it_writes_and_takes_no_pin_away() {
    let mut rig = cache(Some(Duration::from_secs(1)), None);
    rig.put(&["old"], &["a"]);
    let commit = rig.commit_of(Destination::Rows(keys(&["old", "new"])), &["a"]);
    rig.change(Commit { pin: true, if_absent: true, ..commit }).unwrap();
    rig.put(&["new"], &["a"]);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.ids(), [1]);
}

fn put_with_soft_pin(rig: &mut Rig, names: &[&str], seconds: u64, if_absent: bool) {
    let commit = rig.commit_of(Destination::Rows(keys(names)), &["a"]);
    let soft_pin = Some(Duration::from_secs(seconds));
    rig.change(Commit { soft_pin, if_absent, ..commit }).unwrap();
}

#[test]
fn a_soft_pinned_row_goes_after_all_others_until_its_pin_ends_or_is_removed() {
    let mut rig = cache(None, Some(4 * CELL));
    put_with_soft_pin(&mut rig, &["long", "removed"], u64::MAX, false);
    put_with_soft_pin(&mut rig, &["long", "short"], 2, true);
    read(&mut rig, 0);
    rig.put(&["short"], &["a"]);
    (0..3).for_each(|_| _ = rig.append(1, &["a"]));
    assert_eq!(rig.ids(), [0, 1, 2, 5]);
    put_with_soft_pin(&mut rig, &["removed"], 0, false);
    rig.append(2, &["a"]);
    assert_eq!(rig.ids(), [0, 2, 6, 7]);
    rig.pass(Duration::from_secs(3));
    rig.append(3, &["a"]);
    assert_eq!(rig.ids(), [0, 8, 9, 10]);
    rig.orders(0, vec![]);
    await_room(&mut rig, 2 * GRANULE_BYTES);
    rig.orders(0, vec![]);
    assert_eq!(rig.ids(), [0; 0]);
}

#[test]
fn a_soft_pin_puts_off_expiry() {
    let second = Duration::from_secs(1);
    let mut rig = cache(Some(second), None);
    put_with_soft_pin(&mut rig, &["k"], 2, false);
    rig.pass(5 * second / 2);
    assert_eq!(rig.ids(), [0]);
    rig.pass(second);
    assert_eq!(rig.ids(), [0; 0]);
}

#[test]
fn a_soft_pin_from_when_a_partition_was_last_a_cache_hides_no_row_from_eviction() {
    let mut rig = cache(None, None);
    put_with_soft_pin(&mut rig, &["x", "y"], 60, false);
    let small = Retention::Cache { expire_after: None, capacity_bytes: Some(CELL) };
    for retention in [Retention::default(), small] {
        rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
    }
    assert_eq!(rig.ids(), [1]);
}

#[test]
fn a_put_that_would_be_refused_evicts_nothing() {
    let mut rig = cache(None, None);
    rig.append(4, &["a"]);
    let missing = rig.commit_of(Destination::Rows(Selection::Ids(vec![99])), &["a"]);
    let ticket = await_room_for(&mut rig, CELL, missing);
    assert_eq!(outcome(&mut rig, ticket), Some(Err(ErrorKind::MissingRow)));

    let ticket = await_room(&mut rig, CELL);
    rig.change(Seal { partition: "p".into() }).unwrap();
    rig.orders(0, vec![]);
    assert_eq!(outcome(&mut rig, ticket), Some(Err(ErrorKind::Conflict)));
    assert_eq!(rig.ids(), [0, 1, 2, 3]);
}

#[test]
fn a_put_larger_than_its_cache_is_refused_and_evicts_nothing() {
    let mut rig = cache(None, Some(3 * CELL));
    rig.append(3, &["a"]);
    let large = rig.commit_of(Destination::New(2), &["a", "b"]);
    assert_eq!(rig.change(large.clone()).unwrap_err().kind(), ErrorKind::Full);
    let ticket = await_room_for(&mut rig, 4 * CELL, large);
    assert_eq!(outcome(&mut rig, ticket), Some(Err(ErrorKind::Full)));
    assert_eq!(rig.ids(), [0, 1, 2]);
}
