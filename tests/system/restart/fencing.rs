//! Only the latest controller has a say.

use std::{fs, time::Duration};

use rustix::process::Signal;
use tensorferry::{Batch, ErrorKind, Query, Transport};

use super::{deploy, expect_rows, journalled, put, restart, state_dir};
use crate::harness::{Cluster, Process, complaint, connect, eventually, tensorferry};

/// Another controller on the same folder.
fn rival(cluster: &Cluster) -> std::process::Command {
    let mut serve = tensorferry(&["serve", "--listen", "127.0.0.1:0", "--memory", "1MiB"]);
    serve.arg("--state-dir").arg(state_dir(cluster));
    serve
}

#[test]
fn a_second_controller_cannot_take_a_journal_that_is_in_use() {
    let mut cluster = journalled();
    let client = cluster.client(Transport::Auto);
    let said = complaint(&mut rival(&cluster), 2);
    assert!(said.contains("another controller is using it"), "{said}");
    put(&client, 0).unwrap();
    restart(&mut cluster);
    expect_rows(&client, [0]);
}

#[test]
fn a_predecessor_that_wakes_up_acknowledges_nothing_and_stops() {
    let mut cluster = deploy("state_dir = 'state'\nsync = true");
    let client = cluster.client(Transport::Auto);
    put(&client, 0).unwrap();
    cluster.nodes[0].signal(Signal::STOP);
    // As on a shared file system whose locks lapse, or do not reach the other host.
    fs::remove_file(state_dir(&cluster).join("journal.lock")).unwrap();
    let (successor, address) = Process::listening(&mut rival(&cluster));
    connect(&address, Transport::Auto).reserve("new", 1).unwrap();

    cluster.nodes[0].signal(Signal::CONT);
    let hasty = client.with_timeout(Duration::from_secs(2));
    hasty.clear("p", Query::keys(["0"])).unwrap_err();
    assert_eq!(cluster.nodes[0].wait().code(), Some(2));
    assert!(cluster.nodes[0].stderr().contains("another controller has taken it over"));

    drop(successor);
    restart(&mut cluster);
    expect_rows(&client, [0]);
    assert_eq!(client.list("new").unwrap().len(), 1);
}

#[test]
fn units_refuse_a_controller_that_runs_on_an_old_copy_of_the_journal() {
    let mut cluster = journalled();
    let client = cluster.client(Transport::Auto);
    let state = state_dir(&cluster);
    let [old, latest] = ["old", "latest"].map(|name| state.with_file_name(name));
    put(&client, 0).unwrap();
    cluster.nodes[0].kill();
    fs::create_dir(&old).unwrap();
    for file in fs::read_dir(&state).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), old.join(file.file_name())).unwrap();
    }
    for number in [1, 2] {
        restart(&mut cluster);
        cluster.wait_until_up();
        put(&client, number).unwrap();
    }
    // The unit has carried out this run's orders once it has freed this.
    client.clear("p", Query::keys(["1"])).unwrap();
    cluster.wait_for_used_bytes(2 * super::ROW_BYTES as u64);

    cluster.nodes[0].kill();
    fs::rename(&state, &latest).unwrap();
    fs::rename(&old, &state).unwrap();
    restart(&mut cluster);
    let error = eventually("changes are refused", || client.put("q", Batch::new(1)).err());
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("its state_dir is an old copy"), "{error}");

    cluster.nodes[0].kill();
    fs::remove_dir_all(&state).unwrap();
    fs::rename(&latest, &state).unwrap();
    restart(&mut cluster);
    expect_rows(&client, [0, 2]);
}
