//! What happens to the cluster in one run, and the recovery that must follow.

use std::rc::Rc;

use tensorferry_protocol::{
    cluster::{UnitState, ViewCluster},
    controller::ClearPartition,
    copies::{Drain, DrainStep, Redundancy, ViewRedundancy},
};

use super::{
    client::{Client, QUEUE},
    controller::{SESSION_SILENCE, UNIT_TIMEOUT},
    unit::Unit,
    world::{LONGEST_DELAY, Process, World},
};

const UNITS: [&str; 4] = ["a", "b", "c", "d"];
const PARTITIONS: [&str; 3] = ["p", "q", "r"];
const FAULTS: usize = 8;

fn start_client(world: &Rc<World>, partition: &str) -> Rc<Client> {
    let client = Client::connect(world, partition);
    client.process.spawn(client.clone().work());
    client
}

pub async fn story(world: Rc<World>) {
    let mut units = UNITS.map(|name| Unit::start(&world, name));
    let mut clients = PARTITIONS.map(|partition| start_client(&world, partition));
    let operator = Client::connect(&world, "");
    for _ in 0..FAULTS {
        world.pause(0..4000).await;
        let unit = &mut units[world.pick(0..UNITS.len() as u64) as usize];
        let at = world.pick(0..PARTITIONS.len() as u64) as usize;
        match world.pick(0..7) {
            kind @ (0 | 1) => {
                // Other faults overlap freely, but two copies survive only one death at a time.
                wait_until_whole(&operator.process).await;
                if kind == 1 {
                    drain(&operator.process, &unit.identity.name).await;
                    wait_until_whole(&operator.process).await;
                }
                unit.kill();
                world.sleep(LONGEST_DELAY).await;
                world.pause(0..3000).await;
                *unit = Unit::start(&world, &unit.identity.name);
            }
            2 => cut_off(&unit.process, 2 * UNIT_TIMEOUT.as_millis() as u64),
            3 => cut_off(&clients[at].process, 2 * SESSION_SILENCE.as_millis() as u64),
            4 => {
                clients[at].process.kill();
                clients[at] = start_client(&world, PARTITIONS[at]);
            }
            _ => {
                world.controller.borrow_mut().kill();
                world.pause(0..3000).await;
                world.controller.borrow_mut().start(world.now());
            }
        }
    }
    world.is_lossy.set(false);
    world.ledger.borrow_mut().is_ending = true;
    world.sleep(2 * SESSION_SILENCE).await;
    clients.iter().for_each(|client| client.process.kill());
    recover(&operator).await;
}

fn cut_off(process: &Rc<Process>, longest_millis: u64) {
    process.is_cut_off.set(true);
    let cut = process.clone();
    process.spawn(async move {
        cut.world.pause(0..longest_millis).await;
        cut.is_cut_off.set(false);
    });
}

async fn wait_until_whole(operator: &Rc<Process>) {
    let world = &operator.world;
    loop {
        let view = operator.ask(&ViewCluster).await.unwrap();
        let known = view.units.iter().filter(|unit| unit.state != UnitState::Down);
        let alive = known.filter(|at| world.units.borrow().contains_key(&at.identity.incarnation));
        if alive.count() == UNITS.len()
            && operator.ask(&ViewRedundancy).await.unwrap() == Redundancy::default()
        {
            return;
        }
        world.pause(200..1000).await;
    }
}

/// It may be refused, or stop for lack of room.
async fn drain(operator: &Rc<Process>, unit: &str) {
    for step in [DrainStep::Survey, DrainStep::Begin { partly: false }, DrainStep::Watch] {
        while operator.ask(&Drain { units: vec![unit.into()], step }).await == Ok(None) {
            operator.world.pause(100..500).await;
        }
    }
}

async fn recover(operator: &Client) {
    let world = &operator.process.world;
    world.sleep(SESSION_SILENCE).await;
    wait_until_whole(&operator.process).await;
    for partition in PARTITIONS {
        operator.check(partition).await;
    }
    while world.ledger.borrow().backlog() > 0 {
        operator.consume().await;
    }
    assert!(world.controller.borrow_mut().is_as_on_disk(), "the journal differs from the catalog");
    for partition in PARTITIONS.into_iter().chain([QUEUE]) {
        while operator.change(ClearPartition { partition: partition.into() }).await.is_err() {}
    }
    world.sleep(SESSION_SILENCE).await;
    for unit in world.units.borrow().values() {
        let memory = unit.store.borrow().snapshot();
        assert_eq!((memory.used_bytes, memory.extents), (0, 0), "a unit leaked memory");
    }
}
