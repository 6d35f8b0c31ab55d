//! A series of messages, each after a byte that says which. Those for the controller are delivered.
#![no_main]

use tensorferry_fuzz::Controller;
use tensorferry_protocol::{
    PutId, Result,
    back_pressure::{AwaitLimit, SetLimit},
    checkpoint::{BeginSave, LoadExtent, SaveFile, Saved},
    cluster::{Flush, Orders, PollOrders, RegisterUnit},
    codec::{RequestHeader, decode_front},
    controller::{
        AwaitRoom, Clear, ClearPartition, ClearWhere, Commit, Locate, Located, ReserveRows,
    },
    copies::{Drain, ReportCopy, ReportStopped},
    lease::{Acknowledge, Confirm, Extend, GiveBack},
    listing::List,
    progress::{ViewProgress, ViewRows},
    queue::{AwaitFields, Claim, ResetSetAside, ResetTask, Seal, SetRetention, Take, ViewReady},
    session::{CloseSession, Heartbeat, SessionChange},
    unit::{Pin, Reserve},
};

/// More are allowed, and only slow the search down.
const MOST_ROWS: usize = 200;

fn step<'a>(controller: &mut Controller, kind: u8, bytes: &'a [u8]) -> Result<&'a [u8]> {
    let change_id = controller.change_id();
    macro_rules! decode {
        ($type:ty, $then:expr) => {
            decode_front::<$type>(bytes).map(|(value, rest)| ($then(value), rest).1)
        };
    }
    macro_rules! ask {
        ($type:ty) => {
            decode!($type, |request| controller.send(request))
        };
    }
    macro_rules! change {
        ($type:ty) => {
            change!($type, |_| 0)
        };
        ($type:ty, $rows:expr) => {
            decode!($type, |change| ($rows(&change) <= MOST_ROWS)
                .then(|| controller.send(SessionChange { change_id, change })))
        };
    }
    match kind {
        0 => decode!(Commit, |mut change: Commit| {
            let id = PutId { session: change_id.session, sequence: change_id.sequence };
            change.put_data.iter_mut().for_each(|put_data| put_data.id = id);
            (change.rows.count() <= MOST_ROWS)
                .then(|| controller.send(SessionChange { change_id, change }))
        }),
        1 => change!(ReserveRows, |reserve: &ReserveRows| reserve.count as usize),
        2 => change!(Take, |take: &Take| take.count as usize),
        3 => change!(Clear),
        4 => change!(ClearPartition),
        5 => change!(Claim),
        6 => change!(Acknowledge),
        7 => change!(GiveBack),
        8 => change!(ResetTask),
        9 => change!(Seal),
        10 => change!(SetRetention),
        11 => change!(BeginSave),
        12 => ask!(Locate),
        13 => ask!(List),
        14 => ask!(ViewReady),
        15 => ask!(AwaitFields),
        16 => ask!(ViewRows),
        17 => ask!(ViewProgress),
        18 => ask!(Heartbeat),
        19 => ask!(CloseSession),
        20 => ask!(AwaitRoom),
        21 => ask!(RegisterUnit),
        22 => ask!(PollOrders),
        23 => ask!(ReportCopy),
        24 => ask!(Drain),
        25 => ask!(ReportStopped),
        26 => decode!(RequestHeader, |_| ()),
        27 => decode!((Pin, Reserve), drop),
        28 => decode!((SaveFile, LoadExtent), drop),
        29 => decode!(Result<Located>, drop),
        30 => decode!(Orders, drop),
        31 => change!(Confirm),
        32 => ask!(Saved),
        33 => change!(SetLimit),
        34 => ask!(AwaitLimit),
        35 => change!(ClearWhere),
        36 => change!(Extend),
        37 => change!(ResetSetAside),
        38 => ask!(Flush),
        _ => decode!((), |()| controller.pass_a_second()),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut controller, mut rest) = (Controller::start(), bytes);
    while let [kind, message @ ..] = rest {
        rest = step(&mut controller, kind % 40, message).unwrap_or(message);
    }
    controller.finish();
});
