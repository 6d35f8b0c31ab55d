//! What a build without the feature `rdma` does. tests/rdma has the tests of RDMA itself.

#![cfg(not(feature = "rdma"))]

use tensorferry::{ErrorKind, Transport};

use crate::harness::{Cluster, batch, complaint, limit_time, sample, tensorferry};

#[test]
fn rdma_by_name_never_falls_back_and_says_how_to_get_the_feature() {
    limit_time();
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let error = cluster.client(Transport::Rdma).put("p", batch(&["a"], sample(10, 1))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransportUnusable);
    assert!(error.to_string().contains("--features rdma"), "{error}");
    assert!(cluster.client(Transport::Zmq).list("p").unwrap().is_empty());
    assert!(complaint(&mut tensorferry(&["devices"]), 2).contains("--features rdma"));
}
