use tensorferry_deployment::{Deployment, Format};

use crate::{actor, assert_refused, with};

fn places(deployment: &Deployment) -> Vec<String> {
    deployment.actors[1..].iter().map(|actor| format!("{}@{}", actor.name, actor.node)).collect()
}

#[test]
fn a_group_spreads_over_the_nodes_that_have_its_labels() {
    let deployment = with(
        "[[actor]]\nname='store'\nkind='storage'\nmemory='1g'\ncount=3\nlabels={rack='r2'}
         [[actor]]\nname='more'\nkind='storage'\nmemory='1g'\nlabels={rack='r2'}
         [[actor]]\nkind='writer'\ncount=2
         [[actor]]\nkind='reader'\nnode='c'",
    )
    .unwrap();
    assert_eq!(
        places(&deployment),
        ["store-0@b", "store-1@c", "store-2@b", "more-0@c", "writer-0@a", "writer-1@b", "reader@c"]
    );
    assert_eq!(actor(&deployment, "store-0").rdma.device.as_deref(), Some("nic-b"));
    assert_eq!(actor(&deployment, "store-1").rdma.device, None);
}

#[test]
fn an_unmet_hard_affinity_names_the_actor_and_the_fix() {
    assert_refused(
        with("[[actor]]\nkind='writer'\nnode='gpu-3'"),
        &[r#"actor "writer" must run on node "gpu-3", but the nodes are "a", "b" and "c""#, "soft"],
    );
    assert_refused(with("[[actor]]\nkind='writer'\nlabels={rack='r9'}"), &[r#"rack = "r9""#]);
    assert_refused(with("[[actor]]\nkind='writer'\nnode='a'\nlabels={rack='r2'}"), &["lacks"]);
}

#[test]
fn a_soft_affinity_is_met_where_it_can_be_and_reported_where_it_cannot() {
    let met = with("[[actor]]\nkind='writer'\nnode='c'\naffinity='Soft'").unwrap();
    assert_eq!(places(&met), ["writer@c"]);
    assert!(!met.advice(true).concat().contains("prefers"));

    let unmet = with("[[actor]]\nkind='writer'\nnode='z'\naffinity='soft'").unwrap();
    assert_eq!(places(&unmet), ["writer@a"]);
    assert!(unmet.advice(true).concat().contains(r#"actor "writer" prefers node "z""#));
}

#[test]
fn names_are_unique_after_expansion() {
    let clash = "[[actor]]\nname='w'\nkind='writer'\ncount=2\n[[actor]]\nname='w-1'\nkind='reader'";
    assert_refused(with(clash), &[r#"two actors are named "w-1""#]);
    let twins = "node=[{name='a', address='x'}, {name='a', address='y'}]";
    assert_refused(Deployment::parse(twins, Format::Toml), &[r#"two nodes are named "a""#]);
    let one_port = "node=[{name='a', address='x'}, {name='b', address='X:7400'}]";
    assert_refused(Deployment::parse(one_port, Format::Toml), &["both have the address x:7400"]);
}

#[test]
fn there_is_exactly_one_controller() {
    assert_refused(Deployment::parse("node=[{name='a'}]", Format::Toml), &["no controller"]);
    assert_refused(with("[[actor]]\nname='spare'\nkind='controller'"), &["exactly one"]);
}

#[test]
fn replicas_need_units_on_as_many_nodes() {
    let units = "[cluster]\nreplicas=2\n[[actor]]\nkind='storage'\nmemory='1g'\ncount=2\n";
    assert_eq!(with(units).unwrap().cluster.replicas, 2);
    assert_refused(with(&format!("{units}node='a'")), &["replicas = 2", "they are on 1"]);
}

#[test]
fn too_many_actors_are_refused_before_they_are_made() {
    assert_refused(with("[[actor]]\nkind='writer'\ncount=1000000000000"), &["count", "8192"]);
    assert_refused(with("[[actor]]\nkind='writer'\ncount=8192"), &["past the limit"]);
}

#[test]
fn a_single_node_shares_its_memory_among_its_units() {
    let deployment = Deployment::single_node("localhost:0", 1 << 30, 2).unwrap();
    assert_eq!(deployment.controller_node().listen, "localhost:0");
    let names: Vec<_> = deployment.actors_on("local").map(|actor| &*actor.name).collect();
    assert_eq!(names, ["controller", "store-0", "store-1", "writer", "reader"]);
    assert_eq!(actor(&deployment, "store-1").memory_bytes, 1 << 29);
    assert_refused(Deployment::single_node("localhost", 8, 1), &["not 8 B"]);
    assert_refused(Deployment::single_node("localhost", 1 << 30, 0), &["at least one"]);
}
