//! Units that differ from the catalog, as a bug would leave them.

use std::sync::Arc;

use tensorferry::{ErrorKind, Query, Transport};
use tensorferry_protocol::{
    CellType, DType, ExtentId, PutId, SessionId,
    controller::{CONTROLLER, Commit, Destination, Selection},
    layout::{ColumnLayout, Extent, PutData, Run},
    session::{ChangeId, OpenSession, SessionChange},
    unit::StoreInline,
};
use tensorferry_transport::{
    Token,
    message::{Deadline, Link},
};
use tensorferry_workload::pattern;

use crate::{
    harness::{Cluster, PATIENCE, TOKEN, eventually, sample},
    replicas::deploy,
};

const ROW_BYTES: u64 = 640;

/// Commits the row "r" on every unit, but gives its bytes only to the first `honest` of them.
fn commit_falsely(cluster: &Cluster, honest: usize) {
    let link = |address: &str| -> Arc<Link> { Link::remote(address, Token::new(Some(TOKEN))) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (session, deadline) = (SessionId(1), Deadline::after(PATIENCE));
        let controller = link(&cluster.address).actor(CONTROLLER);
        let open = OpenSession { session, client: "faulty".into() };
        let units = controller.call(&open, deadline).await.unwrap().units;
        let id = PutId { session, sequence: 1 };
        for unit in units.iter().take(honest).map(|unit| &unit.identity) {
            let (incarnation, extent) = (unit.incarnation, ExtentId { put: id, index: 0 });
            let address = link(unit.address.as_ref().unwrap()).actor(&unit.name);
            let store = StoreInline { incarnation, extent, has_turn: false };
            address.call_with(&store, sample(ROW_BYTES as usize, 7), deadline).await.unwrap();
        }
        let extent = Extent { bytes: ROW_BYTES, copies: units.iter().map(|at| at.id).collect() };
        let run = Run {
            rows: 1,
            cell_type: CellType::tensor(DType::U8, [ROW_BYTES]),
            put_data: 0,
            offset: 0,
        };
        let change = Commit {
            partition: "p".into(),
            rows: Destination::Rows(Selection::Keys(vec!["r".into()])),
            if_absent: false,
            if_present: false,
            fence: None,
            turn: None,
            pin: false,
            soft_pin: None,
            tags: Vec::new(),
            put_data: Some(PutData { id, extents: [extent].into() }),
            columns: vec![ColumnLayout { field: "x".into(), runs: vec![run] }],
            describe: false,
        };
        let change_id = ChangeId { session, sequence: 1, settled_below: 0 };
        controller.call(&SessionChange { change_id, change }, deadline).await.unwrap();
    });
}

#[test]
fn a_copy_that_a_unit_lacks_is_noticed_and_rebuilt() {
    let mut cluster = deploy("replicas = 2", &[("a", "8MiB"), ("b", "8MiB")]);
    commit_falsely(&cluster, 1);
    let client = cluster.client(Transport::Zmq);
    cluster.wait_for_used_bytes(2 * ROW_BYTES);
    eventually("the copy counts", || {
        (client.redundancy().unwrap() == Default::default()).then_some(())
    });
    assert!(cluster.nodes[2].stderr().contains("a bug in tensorferry"));
    cluster.nodes[1].kill();
    let rows = client.get("p", Query::keys(["r"])).unwrap();
    pattern::check(rows.field("x").unwrap().contiguous().unwrap(), 7).unwrap();
}

#[test]
fn a_last_copy_that_a_unit_lacks_is_lost_by_name() {
    let cluster = deploy("", &[("a", "8MiB")]);
    commit_falsely(&cluster, 0);
    let client = cluster.client(Transport::Zmq);
    let error = client.get("p", Query::keys(["r"])).unwrap_err();
    assert_eq!((error.kind(), error.subjects()), (ErrorKind::Lost, &["r".to_owned()][..]));
    assert_eq!(client.redundancy().unwrap().lost_bytes, ROW_BYTES);
    assert_eq!(cluster.status()["healthy"], false);
}
