//! A cluster inside this process.

use tensorferry_actors::node::Node;
use tensorferry_deployment::Deployment;

use crate::{Result, options::token_from_environment};

/// A controller and one storage unit on threads of this process, on a free loopback port. Other
/// processes of this host can connect to it. It stops when dropped, and its rows go with it.
pub struct LocalCluster(Node);

impl LocalCluster {
    /// Starts it with room for `memory_bytes`, which is committed only as it is used. It asks for
    /// the token in `TENSORFERRY_TOKEN`, if that is set.
    pub fn start(memory_bytes: u64) -> Result<Self> {
        let deployment = Deployment::single_node("127.0.0.1:0", memory_bytes, 1)?;
        Node::start(deployment, "local", token_from_environment()).map(Self)
    }

    /// The `host:port` to connect to.
    pub fn address(&self) -> &str {
        self.0.address()
    }
}
