//! The node under test.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use tensorferry::{ClientOptions, Transport, blocking::Client};

pub struct Node {
    pub child: Child,
    pub address: String,
    #[allow(dead_code, reason = "only one benchmark scrapes")]
    pub http: Option<String>,
}

impl Node {
    pub fn start(memory: &str) -> Result<Self> {
        Self::start_with(memory, &[])
    }

    pub fn start_with(memory: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensorferry"));
        command.args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--memory",
            memory,
            "--json",
            "--exit-with-stdin",
        ]);
        let mut child =
            command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut document = String::new();
        for line in BufReader::new(child.stdout.as_mut().context("no pipe")?).lines() {
            document += &line?;
            if let Ok(started) = serde_json::from_str::<serde_json::Value>(&document) {
                let address = started["address"].as_str().context("no address")?.to_owned();
                return Ok(Self { child, address, http: started["http"].as_str().map(Into::into) });
            }
        }
        anyhow::bail!("the node ended with {}", child.wait()?)
    }

    pub fn client(&self, transport: Transport) -> Result<Client> {
        Ok(Client::connect_with(&ClientOptions::new().address(&self.address).transport(transport))?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
