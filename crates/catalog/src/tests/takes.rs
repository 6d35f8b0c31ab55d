use std::time::Duration;

use tensorferry_protocol::{
    ErrorKind, SessionId,
    controller::{Destination, Selection},
    lease::Confirm,
    limits::SESSION_REDIAL,
    listing::TagFilter,
    queue::{
        AckMode, AwaitFields, Claim, ReadyRows, Retention, Seal, SetRetention, Take, Taken,
        ViewReady,
    },
    session::{CloseSession, SessionChange},
};

use super::{
    rig::{Got, Rig, keys, leased, names, take},
    sessions::heartbeat,
};
use crate::event::Event;

const SECOND: Duration = Duration::from_secs(1);

fn waiting(count: u32) -> Take {
    Take { wait: Some(5 * SECOND), ..take(count) }
}

#[test]
fn a_waiting_take_wakes_on_the_commit_that_satisfies_it_and_holds_up_no_other() {
    let mut rig = Rig::new();
    let [large, small] = [3, 2].map(|count| rig.send_take(waiting(count)));
    rig.append(1, &["a"]);
    assert_eq!([rig.woken(large), rig.woken(small)], [None, None]);
    rig.append(1, &["a"]);
    assert_eq!([rig.woken(large), rig.woken(small)], [None, Some(Got::Rows(vec![0, 1]))]);
}

#[test]
fn a_timeout_says_how_many_rows_were_ready_and_what_the_others_lack() {
    let mut rig = Rig::new();
    rig.append(1, &["a", "reward"]);
    rig.append(3, &["a"]);
    let mut take = waiting(4);
    take.wanted.fields.push("reward".into());
    let ticket = rig.send_take(take);
    let waiter = &rig.catalog.progress(rig.now + SECOND)[0].waiters[0];
    assert_eq!((&*waiter.client, waiter.waited, waiter.shortage.ready), ("client-1", SECOND, 1));
    assert_eq!(waiter.shortage.lacking, [("reward".into(), 3)]);

    rig.pass(5 * SECOND);
    let error = rig.reply::<Taken>(ticket).unwrap().unwrap_err();
    assert_eq!((error.kind(), error.subjects()), (ErrorKind::TimedOut, &names(&["reward"])[..]));
    let cause = r#"1 of 4 rows were ready; 3 lack "reward"; the fields there are "a""#;
    assert!(error.to_string().ends_with(cause), "{error}");
}

#[test]
fn a_cancelled_take_consumes_nothing_however_far_it_had_come() {
    let mut rig = Rig::new();
    let ticket = rig.send_take(waiting(1));
    rig.give_back(rig.sequence).unwrap();
    assert!(rig.reply::<Taken>(ticket).unwrap().is_err());

    rig.append(1, &["a"]);
    let late = SessionChange { change_id: rig.change_id(), change: take(1) };
    rig.give_back(late.change_id.sequence).unwrap();
    assert!(rig.ask(late).is_err());

    assert_eq!(rig.take(take(1)), Got::Rows(vec![0]));
    rig.give_back(rig.sequence).unwrap();
    assert_eq!(rig.take(take(1)), Got::Rows(vec![0]));
}

#[test]
fn a_take_sent_again_after_a_redial_takes_once() {
    let mut rig = Rig::new();
    let take = SessionChange { change_id: rig.change_id(), change: waiting(1) };
    let [first, second] = [(); 2].map(|()| rig.send(take.clone()));
    rig.append(2, &["a"]);
    assert!(rig.reply::<Taken>(first).unwrap().is_err());
    assert_eq!(rig.woken(second), Some(Got::Rows(vec![0])));
    assert_eq!(Got::from(rig.ask(take).unwrap()), Got::Rows(vec![0]));
}

#[test]
fn the_end_of_a_sealed_partition_waits_for_missing_fields_and_for_leases() {
    let mut rig = Rig::new();
    rig.append(2, &["a"]);
    let late = rig.append(1, &["b"]);
    rig.change(Seal { partition: "p".into() }).unwrap();
    let error = rig.change(rig.commit_of(Destination::New(1), &["a"])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert_eq!(rig.take(leased(4)), Got::NotYet);
    rig.change(rig.commit_of(Destination::Rows(Selection::Ids(late)), &["a"])).unwrap();
    assert_eq!(rig.take(leased(4)), Got::Rows(vec![0, 1, 2]));

    rig.open(2);
    let (heir, take_number) = (rig.send_take(waiting(4)), rig.sequence);
    assert_eq!(rig.woken(heir), None);
    rig.tell(Event::Disconnected(1));
    rig.pass(SESSION_REDIAL);
    assert_eq!(rig.woken(heir), Some(Got::Rows(vec![0, 1, 2])));
    assert_eq!(rig.take(take(4)), Got::NotYet);
    rig.change(Confirm { take: take_number }).unwrap();
    assert_eq!(rig.take(waiting(4)), Got::End);
}

#[test]
fn stale_rows_do_not_keep_a_filtered_take_from_its_end() {
    let mut rig = Rig::new();
    rig.put_tagged(Destination::New(2), &["a"], "step", &[1, 5]);
    rig.put_tagged(Destination::New(1), &[], "step", &[2]);
    rig.change(Seal { partition: "p".into() }).unwrap();
    let mut take = take(8);
    take.wanted.filter.push(TagFilter::at_least("step", 4));
    assert_eq!([(); 2].map(|()| rig.take(take.clone())), [Got::Rows(vec![1]), Got::End]);
}

#[test]
fn a_row_is_freed_only_once_every_named_task_has_read_it() {
    let mut rig = Rig::new();
    let retention = Retention::UntilConsumedBy(names(&["t", "u"]));
    rig.change(SetRetention { partition: "p".into(), retention }).unwrap();
    rig.append(1, &["a"]);
    let unread = rig.change(Take { hold: AckMode::Nothing, ..take(1) });
    assert_eq!(unread.unwrap_err().kind(), ErrorKind::Conflict);

    rig.take(take(1));
    let reading = rig.sequence;
    let mut other = leased(1);
    other.wanted.task = "u".into();
    rig.take(other);
    rig.acknowledge(rig.sequence).unwrap();
    heartbeat(&mut rig, reading + 3, &[reading]).unwrap();
    assert_eq!(rig.ids(), [0]);
    heartbeat(&mut rig, reading + 3, &[]).unwrap();
    assert_eq!(rig.ids(), [0; 0]);
}

#[test]
fn of_two_claims_from_one_view_only_the_first_succeeds() {
    let mut rig = Rig::new();
    let view =
        ViewReady { wanted: take(1).wanted, at_least: 2, wait: SECOND, ..Default::default() };
    let ticket = rig.send(view.clone());
    rig.append(3, &["a"]);
    let ReadyRows { located, version, .. }: ReadyRows = rig.reply(ticket).unwrap().unwrap();
    assert_eq!(located.ids, [0, 1, 2]);
    let (partition, task) = ("p".into(), "t".into());
    let claim =
        Claim { partition, task, ids: vec![1], version, state: vec![7], ..Claim::default() };
    assert_eq!([(); 2].map(|()| rig.change(claim.clone())), [Ok(true), Ok(false)]);
    let ready = rig.ask(view).unwrap();
    assert_eq!((ready.located.ids, ready.state), (vec![0, 2], vec![7]));
}

#[test]
fn a_wait_for_named_rows_ends_when_all_have_their_fields_at_once() {
    let mut rig = Rig::new();
    let (rows, fields) = (keys(&["x", "y"]), names(&["a"]));
    let request = AwaitFields { partition: "p".into(), rows, fields, wait: SECOND };
    let first = rig.send(request.clone());
    rig.put(&["x"], &["a"]);
    rig.clear(keys(&["x"]));
    rig.put(&["y"], &["a"]);
    rig.pass(SECOND);
    assert_eq!(rig.reply::<()>(first).unwrap().unwrap_err().subjects(), ["x"]);
    let second = rig.send(request);
    rig.put(&["x"], &["a"]);
    assert_eq!(rig.reply(second), Some(Ok(())));
}

#[test]
fn a_closed_session_leaves_no_waiting_take() {
    let mut rig = Rig::new();
    let ticket = rig.send_take(waiting(1));
    rig.ask(CloseSession { session: SessionId(1), undelivered: vec![], actors: vec![] }).unwrap();
    assert!(rig.reply::<Taken>(ticket).unwrap().is_err());
    assert_eq!(rig.catalog.progress(rig.now), []);
}
