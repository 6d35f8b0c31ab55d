//! What a client is started with.

use tensorferry_transport::Token;

use super::LinkRules;

#[derive(Clone)]
pub(crate) struct Settings {
    /// Of the controller's node.
    pub address: String,
    pub token: Token,
    pub links: LinkRules,
    /// For operators.
    pub name: String,
    /// The node that hosts this client. None in a user's process.
    pub node: Option<String>,
}
