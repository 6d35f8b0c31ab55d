use std::{ops::RangeInclusive, time::Duration};

use tensorferry_protocol::{
    ErrorKind, Result,
    checkpoint::{EndSave, Saved},
    cluster::{ClusterView, Order, Orders},
    controller::{AwaitRoom, Commit, Destination},
    queue::{Retention, SetRetention},
};

use super::{
    copies::{put_on, three_nodes},
    rig::{CAPACITY, Rig, keys},
    sessions::heartbeat,
};
use crate::event::Ticket;

pub fn await_room(rig: &mut Rig, bytes: u64) -> Ticket {
    await_room_for(rig, bytes, rig.commit_of(Destination::New(1), &["a"]))
}

pub fn await_room_for(rig: &mut Rig, bytes: u64, commit: Commit) -> Ticket {
    await_room_for_copies(rig, bytes, 1..=1, commit)
}

fn await_room_for_copies(
    rig: &mut Rig,
    bytes: u64,
    copies: RangeInclusive<u32>,
    commit: Commit,
) -> Ticket {
    let (min_replicas, replicas) = copies.into_inner();
    let (put, commit) = (rig.change_id(), Commit { put_data: None, ..commit });
    rig.send(AwaitRoom { put, bytes, replicas, min_replicas, unreachable: Vec::new(), commit })
}

pub fn outcome(rig: &mut Rig, ticket: Ticket) -> Option<Result<(), ErrorKind>> {
    rig.reply::<ClusterView>(ticket).map(|reply| reply.map(drop).map_err(|error| error.kind()))
}

#[test]
fn a_put_that_can_never_fit_is_refused_at_once() {
    let mut rig = Rig::new();
    let ticket = await_room(&mut rig, CAPACITY + 1);
    assert_eq!(outcome(&mut rig, ticket), Some(Err(ErrorKind::Full)));
}

#[test]
fn room_goes_to_the_oldest_put_and_is_not_reserved_twice() {
    let mut rig = Rig::new();
    let [large, small] = [700, 400].map(|bytes| await_room(&mut rig, bytes));
    rig.poll(0, 500, vec![]);
    assert_eq!([large, small].map(|ticket| outcome(&mut rig, ticket)), [None, None]);
    rig.poll(0, CAPACITY, vec![]);
    assert_eq!([large, small].map(|ticket| outcome(&mut rig, ticket)), [Some(Ok(())), None]);
    rig.pass(Duration::from_secs(2));
    assert_eq!(outcome(&mut rig, small), Some(Ok(())));
}

#[test]
fn a_put_for_which_no_room_comes_is_told_that_the_store_is_full() {
    let mut rig = Rig::new();
    rig.patience = Duration::from_secs(1);
    let ticket = await_room(&mut rig, 500);
    rig.poll(0, 100, vec![]);
    rig.pass(rig.patience);
    assert_eq!(outcome(&mut rig, ticket), Some(Err(ErrorKind::Full)));
}

#[test]
fn the_put_of_a_silent_client_is_passed_over_and_keeps_its_place() {
    let mut rig = Rig::new();
    let stopped = await_room(&mut rig, 900);
    rig.poll(0, 500, vec![]);
    rig.pass(Duration::from_secs(4));
    rig.open(2);
    let [small, large] = [400, 900].map(|bytes| await_room(&mut rig, bytes));
    rig.poll(0, 500, vec![]);
    assert_eq!([stopped, small].map(|ticket| outcome(&mut rig, ticket)), [None, Some(Ok(()))]);
    rig.pass(Duration::from_secs(2));
    rig.open(1);
    rig.poll(0, CAPACITY, vec![]);
    assert_eq!([stopped, large].map(|ticket| outcome(&mut rig, ticket)), [Some(Ok(())), None]);
}

fn keeps_room(rig: &mut Rig, free_bytes: u64) -> bool {
    let poll = rig.poll(0, free_bytes, vec![]);
    rig.pass(Duration::from_millis(50));
    rig.reply::<Orders>(poll).is_some_and(|orders| orders.unwrap().keep_room)
}

#[test]
fn memory_that_comes_back_is_kept_for_a_put_that_has_long_lacked_it() {
    let mut rig = Rig::new();
    let large = await_room(&mut rig, 900);
    assert_eq!([0; 4].map(|_| keeps_room(&mut rig, 300)), [false, false, true, true]);
    let small = await_room(&mut rig, 10);
    for free_bytes in (300..900).step_by(20) {
        assert!(keeps_room(&mut rig, free_bytes));
        assert_eq!(outcome(&mut rig, small), None);
    }
    rig.poll(0, 900, vec![]);
    assert_eq!(outcome(&mut rig, large), Some(Ok(())));
    heartbeat(&mut rig, 2, &[]).unwrap();
    rig.poll(0, 100, vec![]);
    assert_eq!(outcome(&mut rig, small), Some(Ok(())));
    heartbeat(&mut rig, 3, &[]).unwrap();
    let poll = rig.poll(0, 100, vec![]);
    rig.pass(Duration::from_secs(1));
    assert!(!rig.reply::<Orders>(poll).unwrap().unwrap().keep_room);
}

#[test]
fn a_put_that_fits_passes_one_for_which_no_memory_is_coming_back() {
    let mut rig = Rig::new();
    let [large, small] = [900, 10].map(|bytes| await_room(&mut rig, bytes));
    (0..22).for_each(|_| _ = keeps_room(&mut rig, 300));
    assert_eq!([large, small].map(|ticket| outcome(&mut rig, ticket)), [None, Some(Ok(()))]);
}

/// A cache with one row of 8 bytes, and so one granule, on each of these pairs of units.
fn replicated_cache(pairs: &[[u32; 2]]) -> Rig {
    let mut rig = three_nodes(2);
    let retention = Retention::Cache { expire_after: None, capacity_bytes: None };
    rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
    for (row, units) in pairs.iter().enumerate() {
        put_on(&mut rig, &[&row.to_string()], units).unwrap();
    }
    rig
}

#[test]
fn a_cache_gives_way_where_the_copies_need_room_and_only_if_that_is_enough() {
    for (bytes, rows_left) in [(128, 1), (3 * 64 + 1, 3)] {
        let mut rig = replicated_cache(&[[0, 1]; 3]);
        await_room(&mut rig, bytes);
        // There is plenty in sum, but all of it is on one node.
        (0..).zip([CAPACITY, 0, 0]).for_each(|(unit, free)| _ = rig.poll(unit, free, vec![]));
        assert_eq!(rig.ids().len(), rows_left);
    }
}

#[test]
fn a_put_settles_for_fewer_copies_only_if_it_may_and_eviction_cannot_make_room() {
    let granted = Some(Ok(()));
    for (bytes, copies, rows_left, reply) in
        [(128, 1..=2, 1, None), (3 * 64 + 1, 1..=2, 3, granted), (3 * 64 + 1, 2..=2, 3, None)]
    {
        let mut rig = three_nodes(1);
        let retention = Retention::Cache { expire_after: None, capacity_bytes: None };
        rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
        ["x", "y", "z"].iter().for_each(|row| _ = put_on(&mut rig, &[row], &[0, 1]).unwrap());
        let commit = rig.commit_of(Destination::New(1), &["a"]);
        let ticket = await_room_for_copies(&mut rig, bytes, copies, commit);
        (0..).zip([CAPACITY, 0, 0]).for_each(|(unit, free)| _ = rig.poll(unit, free, vec![]));
        rig.pass(Duration::from_millis(2));
        assert_eq!((rig.ids().len(), outcome(&mut rig, ticket)), (rows_left, reply));
    }
}

#[test]
fn a_save_pins_only_what_it_has_yet_to_write() {
    let mut rig = replicated_cache(&[]);
    let [first, second] = ["x", "y"].map(|row| put_on(&mut rig, &[row], &[0, 1]).unwrap());
    let save = rig.begin_save();
    let later = put_on(&mut rig, &["z"], &[0, 1]).unwrap();
    rig.orders(0, vec![]);
    rig.clear(keys(&["x", "z"]));
    assert_eq!(rig.orders(0, vec![]), [Order::Free(later)]);

    rig.orders(1, vec![]);
    await_room(&mut rig, 64);
    (0..3).for_each(|unit| _ = rig.orders(unit, vec![]));
    assert_eq!(rig.ids().len(), 1, "evicting a row that is still to be saved frees nothing");
    rig.pass(Duration::from_millis(1));
    rig.ask(Saved { save, extents: vec![second] }).unwrap();
    assert_eq!(rig.orders(0, vec![]), [Order::Free(second)]);
    rig.ask(EndSave { save }).unwrap();
    assert_eq!(rig.orders(0, vec![]), [Order::Free(first)]);
}
