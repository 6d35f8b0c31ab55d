use std::time::Instant;

use tensorferry_disk::Store;
use tensorferry_protocol::{
    ErrorKind, ExtentId, HostId, Incarnation, PutId, Result, SessionId, UnitId,
    cluster::{Epoch, Mismatch, Order, Orders, Registration, UnitIdentity},
};

use super::{NewExtent, State};

fn registered() -> State {
    let identity = UnitIdentity {
        disk: None,
        name: "unit".into(),
        incarnation: Incarnation(1),
        node: "node".into(),
        host: HostId(0),
        address: None,
        capacity_bytes: 4096,
        writer_link: Default::default(),
        reader_link: Default::default(),
    };
    let mut state = State::new(identity, Store::in_memory(4096), None);
    let epoch = Epoch { catalog: Incarnation(1), number: 0 };
    state.adopt(Registration { unit: UnitId(0), epoch, term: 0 }).unwrap();
    state
}

fn create(state: &mut State, sequence: u64, has_turn: bool) -> Result<ExtentId> {
    let id = ExtentId { put: PutId { session: SessionId(1), sequence }, index: 0 };
    let extent = NewExtent { meant_for: Incarnation(1), id, bytes: 256, has_turn };
    state.create(extent, false, Instant::now()).map(|_| id)
}

fn obey(state: &mut State, orders: impl Into<Vec<Order>>) -> Mismatch {
    state.carry_out(
        Orders { first: state.done, orders: orders.into(), keep_room: false },
        Instant::now(),
    );
    state.poll(Instant::now()).mismatch
}

#[test]
fn an_order_that_comes_twice_is_carried_out_once() {
    let mut state = registered();
    let extent = create(&mut state, 1, false).unwrap();
    let orders = Orders { first: 0, orders: vec![Order::Free(extent)], keep_room: false };
    state.carry_out(orders.clone(), Instant::now());
    create(&mut state, 1, false).unwrap();
    state.carry_out(orders, Instant::now());
    assert_eq!(
        (state.store.extents().live_bytes(extent), state.poll(Instant::now()).done),
        (256, 1)
    );
}

#[test]
fn while_room_is_kept_only_a_put_that_has_waited_gets_any() {
    let mut state = registered();
    state.carry_out(Orders { keep_room: true, ..Orders::default() }, Instant::now());
    assert_eq!(create(&mut state, 1, false).unwrap_err().kind(), ErrorKind::Full);
    create(&mut state, 2, true).unwrap();
    state.carry_out(Orders::default(), Instant::now());
    create(&mut state, 3, false).unwrap();
}

#[test]
fn an_audit_finds_missing_bytes_and_surplus_extents_and_nothing_else() {
    let mut state = registered();
    let [whole, holed, _undecided] = [1, 2, 3].map(|at| create(&mut state, at, false).unwrap());
    obey(&mut state, [Order::Keep(whole.put), Order::Keep(holed.put)]);
    let right =
        [Order::FreeRange(holed, 0..100), Order::Check(vec![(holed, 156)]), Order::Count(2)];
    assert_eq!(obey(&mut state, right), Mismatch::default());

    let wrong = [Order::Check(vec![(whole, 256), (holed, 157)]), Order::Count(1)];
    let found = Mismatch { missing: vec![holed], has_surplus: true, damaged: Vec::new() };
    assert_eq!(obey(&mut state, wrong), found);
    // It says so until a reply shows that the controller has heard.
    assert_eq!(state.poll(Instant::now()).mismatch, found);
    assert_eq!(obey(&mut state, []), Mismatch::default());
}
