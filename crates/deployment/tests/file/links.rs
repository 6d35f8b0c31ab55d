use tensorferry_deployment::{Deployment, Format, Result};
use tensorferry_protocol::{ActorKind, Transport};

use crate::{actor, assert_refused, with};

/// `disk-0`, `w` and `r` are on node b, and `disk-1` on c.
fn linked(rules: &[(&str, &str, &str)]) -> Result<Deployment> {
    let mut text =
        "[[actor]]\nname='disk'\nkind='storage'\nmemory='1g'\ncount=2\nlabels={rack='r2'}
         [[actor]]\nname='w'\nkind='writer'\nnode='b'
         [[actor]]\nname='r'\nkind='reader'\nnode='b'\n"
            .to_owned();
    for (from, to, transport) in rules {
        text += &format!("[[link]]\nfrom='{from}'\nto='{to}'\ntransport='{transport}'\n");
    }
    with(&text)
}

fn transport(deployment: &Deployment, from: &str, to: &str) -> Transport {
    deployment.link(actor(deployment, from), actor(deployment, to)).transport
}

#[test]
fn the_most_specific_rule_wins_in_any_order() {
    let mut rules = [("*", "*", "zmq"), ("Writer", "disk", "RDMA"), ("w", "disk-0", "shm")];
    for _ in 0..2 {
        let deployment = linked(&rules).unwrap();
        assert_eq!(transport(&deployment, "w", "disk-0"), Transport::Shm);
        assert_eq!(transport(&deployment, "w", "disk-1"), Transport::Rdma);
        assert_eq!(transport(&deployment, "r", "disk-1"), Transport::Zmq);
        assert_eq!(transport(&deployment, "disk-0", "disk-1"), Transport::Auto);
        assert_eq!(transport(&deployment, "w", "controller"), Transport::Zmq);
        rules.reverse();
    }
}

#[test]
fn a_link_uses_the_rdma_settings_of_the_actor_that_it_leaves() {
    let deployment = linked(&[]).unwrap();
    let link = deployment.link(actor(&deployment, "w"), actor(&deployment, "disk-1"));
    assert_eq!((link.transport, link.rdma.device.as_deref()), (Transport::Auto, Some("nic-b")));
}

#[test]
fn a_tie_must_agree_or_be_settled() {
    let tie = [("w", "storage", "zmq"), ("writer", "disk-0", "rdma")];
    assert_refused(linked(&tie), &["links 1 and 2", r#""w" to "disk-0""#]);
    assert!(linked(&[tie[0], tie[1], ("w", "disk-0", "zmq")]).is_ok());
    assert!(linked(&[tie[0], ("writer", "disk-0", "zmq")]).is_ok());
}

#[test]
fn shm_between_hosts_is_refused_but_not_between_nodes_of_one_host() {
    assert_refused(linked(&[("w", "disk", "shm")]), &["link 1", "\"disk-1\" at 192.0.2.3", "auto"]);
    let neighbours = "node=[{name='a', address='localhost:1'}, {name='b', address='[::1]:2'}]
        actor=[{kind='controller'}, {kind='writer'}, {kind='storage', memory='1m', node='b'}]
        link=[{transport='shm'}]";
    let deployment = Deployment::parse(neighbours, Format::Toml).unwrap();
    assert_eq!(transport(&deployment, "writer", "storage-0"), Transport::Shm);
}

#[test]
fn a_rule_that_can_never_apply_is_refused() {
    assert_refused(linked(&[("wrtier", "disk", "zmq")]), &["link 1: from", "\"disk\", \"w\""]);
    assert_refused(linked(&[("disk", "r", "zmq")]), &["swap from and to"]);
    assert_refused(linked(&[("w", "controller", "rdma")]), &["no payload", "use zmq"]);
}

#[test]
fn only_zmq_for_its_kind_binds_a_client_in_a_users_process() {
    let rules = [("writer", "disk-0", "shm"), ("writer", "disk", "zmq"), ("r", "disk", "zmq")];
    let deployment = linked(&rules).unwrap();
    let asked = |kind, unit| deployment.client_link(kind, actor(&deployment, unit)).transport;
    assert_eq!(asked(ActorKind::Writer, "disk-0"), Transport::Auto);
    assert_eq!(asked(ActorKind::Writer, "disk-1"), Transport::Zmq);
    assert_eq!(asked(ActorKind::Reader, "disk-1"), Transport::Auto);
}
