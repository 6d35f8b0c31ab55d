//! `tensorferry token`: prints a cluster's token, for programs that cannot find it by themselves.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use tensorferry_access as access;
use tensorferry_command::{Context, Outcome, Target};
use tensorferry_deployment::Deployment;
use tensorferry_launch as launch;

#[derive(Args)]
pub(super) struct Token {
    /// A deployment file, in place of --address. Its token is made if it has none yet
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Print the token for the page and the metrics, which opens nothing else
    #[arg(long)]
    read_only: bool,
}

impl Token {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let address = &self.target.address;
        let token = match &self.file {
            Some(file) => {
                launch::token::resolve(&Deployment::load(file)?, None)?
                    .with_context(|| format!("{} is insecure, and has no token", file.display()))?
                    .secret
            }
            None => access::client_token(address, None)?
                .text()
                .with_context(|| {
                    format!("this user has no token for {address} here; ask where it was started")
                })?
                .into(),
        };
        let read_only = tensorferry_transport::Token::new(Some(&token)).read_only();
        let token = read_only.filter(|_| self.read_only).unwrap_or(token);
        context.print(&json!({ "format": 1, "token": token }), || token.clone())?;
        Ok(Outcome::Success)
    }
}
