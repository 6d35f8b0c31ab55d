//! Names a running cluster by its address, or by its deployment file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use tensorferry_access as access;
use tensorferry_command::Target;
use tensorferry_deployment::Deployment;
use tensorferry_inspect::Inspector;
use tensorferry_transport::Token;

use crate::{Client, ClientOptions};

/// For a command that has no other positional argument.
#[derive(Args)]
pub(super) struct FileOrAddress {
    /// A deployment file, in place of --address
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub(super) struct FileOptionOrAddress {
    /// A deployment file, in place of --address
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub(super) struct Cluster {
    address: String,
    token: Token,
}

impl FileOrAddress {
    pub(super) fn find(&self) -> Result<Cluster> {
        Cluster::find(self.file.as_deref(), &self.target)
    }
}

impl FileOptionOrAddress {
    pub(super) fn find(&self) -> Result<Cluster> {
        Cluster::find(self.file.as_deref(), &self.target)
    }
}

impl Cluster {
    fn find(file: Option<&Path>, target: &Target) -> Result<Self> {
        match file {
            Some(file) => Self::of(&Deployment::load(file)?),
            None => Self::at(&target.address, None),
        }
    }

    pub(super) fn of(deployment: &Deployment) -> Result<Self> {
        let token = access::named_token(Some(deployment))?;
        Self::at(&deployment.controller_node().address, token.as_deref())
    }

    pub(super) fn at(address: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self { address: address.into(), token: access::client_token(address, token)? })
    }

    pub(super) fn inspector(&self) -> Inspector {
        Inspector::new(&self.address, self.token.clone())
    }

    /// `command` is what operators see it as.
    pub(super) async fn client(&self, command: &str) -> Result<Client> {
        let options = ClientOptions::new().address(&self.address);
        let options = self.token.required().into_iter().fold(options, ClientOptions::token);
        Ok(Client::connect_with(&options.name(format!("tensorferry {command}"))).await?)
    }
}
