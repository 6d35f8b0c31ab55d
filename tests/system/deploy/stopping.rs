//! SIGTERM, in the middle of a transfer.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rustix::process::Signal;
use tensorferry::{Query, Transport, blocking::Client};

use crate::harness::{Cluster, batch, connect, eventually, sample};

/// More than sockets can buffer.
const BYTES: usize = 128 << 20;

/// A relay that holds up payload streams until it is opened. Messages are too small to be held.
#[derive(Default)]
struct Valve {
    holding: AtomicBool,
    open: AtomicBool,
}

impl Valve {
    fn before(node: &str) -> (Arc<Self>, String) {
        let (valve, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap().to_string();
        let (own, node) = (valve.clone(), node.to_owned());
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (near, far) = (listener.accept()?.0, TcpStream::connect(&node)?);
                for (from, to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                    let valve = own.clone();
                    thread::spawn(move || valve.relay(from, to).is_ok());
                }
            }
        });
        (valve, address)
    }

    fn relay(&self, mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
        let (mut buffer, mut passed) = (vec![0; 1 << 16], 0);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            to.write_all(&buffer[..count])?;
            passed += count;
            if passed > 1 << 20 {
                self.holding.store(true, Relaxed);
                eventually("the valve opens", || self.open.load(Relaxed).then_some(()));
            }
        }
        to.shutdown(Shutdown::Write)
    }
}

fn terminate_during<T: Send>(mut cluster: Cluster, call: impl FnOnce(Client) -> T + Send) -> T {
    let (valve, address) = Valve::before(&cluster.address);
    let (client, latecomer) = (connect(&address, Transport::Zmq), cluster.client(Transport::Zmq));
    let node = &mut cluster.nodes[0];
    let outcome = thread::scope(|scope| {
        let call = scope.spawn(|| call(client));
        eventually("the transfer has begun", || valve.holding.load(Relaxed).then_some(()));
        node.signal(Signal::TERM);
        eventually("the node refuses new puts", || {
            latecomer.put("late", batch(&["a"], sample(64, 1))).err()
        });
        // An idle node would have gone by now.
        thread::sleep(Duration::from_secs(1));
        assert!(node.child.try_wait().unwrap().is_none() && !call.is_finished());
        valve.open.store(true, Relaxed);
        call.join().unwrap()
    });
    assert!(node.wait().success());
    outcome
}

#[test]
fn sigterm_lets_a_put_in_flight_commit() {
    let cluster = Cluster::serve(&["--memory", "256MiB"]);
    let put = terminate_during(cluster, |client| client.put("p", batch(&["a"], sample(BYTES, 1))));
    assert_eq!(put.unwrap().ids().len(), 1);
}

#[test]
fn sigterm_lets_a_get_in_flight_finish() {
    let (cluster, data) = (Cluster::serve(&["--memory", "256MiB"]), sample(BYTES, 1));
    cluster.client(Transport::Shm).put("p", batch(&["a"], data.clone())).unwrap();
    let rows = terminate_during(cluster, |client| client.get("p", Query::keys(["a"])));
    assert!(rows.unwrap().field("x").unwrap().contiguous().unwrap() == data);
}
