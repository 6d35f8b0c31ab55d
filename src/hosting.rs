//! A node together with its HTTP address, as the command and the Python package run it.

use std::net::SocketAddr;

use tensorferry_actors::node::Node;
use tensorferry_deployment::Deployment;
use tensorferry_inspect::{Server, Serving};
use tensorferry_transport::Token;

use crate::Result;

pub struct Hosting {
    pub node: Node,
    http: Option<Serving>,
}

impl Hosting {
    pub fn start(deployment: Deployment, name: &str, token: Option<&str>) -> Result<Self> {
        // Bound first, so that a node which cannot have its address never joins the cluster.
        let server = Server::bind(&deployment, name, token)?;
        let node = Node::start(deployment, name, Token::new(token))?;
        let http = server.map(|server| server.serve(node.address())).transpose()?;
        Ok(Self { node, http })
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(Serving::address)
    }

    /// Stops being ready, lets transfers that are under way finish, and stops. It blocks.
    pub fn stop(self) {
        self.http.iter().for_each(Serving::wind_down);
        self.node.stop();
    }
}
