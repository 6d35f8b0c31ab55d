//! The tokens that `up` and `render` make, kept in the user's state folder by cluster address.

use std::{
    env,
    fs::{self, DirBuilder},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tensorferry_deployment::{Deployment, Node, TOKEN_VARIABLE, is_loopback, read_token};

/// A deployment's shared secret.
pub struct Token {
    pub secret: String,
    /// None if it came from the environment.
    pub file: Option<PathBuf>,
}

/// Whether a node would refuse to start without one.
pub fn is_needed(deployment: &Deployment) -> bool {
    !deployment.cluster.insecure && deployment.nodes.iter().any(Node::is_exposed)
}

/// The token that the user gave, or else one of ours if it is needed.
///
/// `in_use` is that of nodes which already run. It is kept, so that they can be joined from a
/// machine that did not start them. A `token_file` that does not exist yet is made.
pub fn resolve(deployment: &Deployment, in_use: Option<&str>) -> Result<Option<Token>> {
    if env::var(TOKEN_VARIABLE).is_ok_and(|text| !text.trim().is_empty()) {
        return Ok(deployment.token()?.map(|secret| Token { secret, file: None }));
    }
    let file = match &deployment.cluster.token_file {
        Some(file) => file.clone(),
        None if in_use.is_some() || is_needed(deployment) => {
            let file = kept_file(&deployment.controller_node().address).context(
                "there is no home folder to keep a token in; set token_file or TENSORFERRY_TOKEN",
            )?;
            if in_use.is_some() && read_token(&file).ok().as_deref() != in_use {
                fs::remove_file(&file).ok();
            }
            file
        }
        None => return Ok(None),
    };
    if !file.exists() {
        let secret = in_use.map_or_else(random_hex::<32>, |secret| Ok(secret.into()))?;
        create(&file, &secret).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(Some(Token { secret: read_token(&file)?, file: Some(file) }))
}

/// The token that `up` made for the cluster at this address, if this user ran it here. A loopback
/// address gets none, since any `serve` may have it next.
pub fn kept(address: &str) -> Option<String> {
    read_token(&kept_file(address).filter(|_| !is_loopback(address))?).ok()
}

pub fn forget(deployment: &Deployment) {
    if let Some(file) = kept_file(&deployment.controller_node().address) {
        fs::remove_file(file).ok();
    }
}

/// Where the token made for the cluster at this address is kept.
fn kept_file(address: &str) -> Option<PathBuf> {
    let set = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = set.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(state.join("tensorferry/tokens").join(address.replace(['[', ']'], "").replace(':', "_")))
}

/// The file appears whole and private. Of two that race, the first stays.
fn create(file: &Path, secret: &str) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{secret}")?;
    match draft.persist_noclobber(file) {
        Err(failure) if !file.exists() => Err(failure.error.into()),
        _ => Ok(()),
    }
}

pub(super) fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no random bytes: {error}"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
