//! Who may read the page and the metrics.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{HeaderMap, header, http::uri::Authority};
use subtle::ConstantTimeEq;
use tensorferry_deployment::host_and_port;
use tensorferry_protocol::{ErrorKind, Result};
use tensorferry_transport::Token;

pub(super) struct HttpAccess {
    /// The read-only one. This is plain HTTP, so the cluster's own must never be of use here.
    token: Option<String>,
    /// The host of a loopback listener, as it was written. A listener's address decides and not a
    /// peer's, since a proxy makes every peer look local.
    loopback_name: Option<String>,
}

impl HttpAccess {
    pub(super) fn new(http: &str, ip: IpAddr, token: Option<&str>, insecure: bool) -> Result<Self> {
        let token = Token::new(token).read_only();
        let is_loopback = ip.to_canonical().is_loopback();
        if !is_loopback && token.is_none() && !insecure {
            return Err(ErrorKind::Unauthorized.error(format!(
                "the http address {http} is not on loopback, so it needs a token: set \
                 TENSORFERRY_TOKEN or token_file, or let anyone in with `insecure = true` \
                 (--insecure for `serve`)"
            )));
        }
        Ok(Self { token, loopback_name: is_loopback.then(|| host_and_port(http).0.into()) })
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// On loopback, the node's own user needs no token. Finding that out is slow, so it comes last.
    pub(super) fn admits(&self, headers: &HeaderMap, is_own_user: impl Fn() -> bool) -> bool {
        let is_open = || match &self.loopback_name {
            Some(name) => {
                is_asked_as_local(headers, name) && (self.token.is_none() || is_own_user())
            }
            None => self.token.is_none(),
        };
        let proof = self.token.as_ref().zip(offered(headers));
        proof.is_some_and(|(token, offered)| token.as_bytes().ct_eq(&offered).into()) || is_open()
    }
}

/// A web site can point its own name at loopback, and so read this through a visitor's browser.
fn is_asked_as_local(headers: &HeaderMap, own_name: &str) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().to_ascii_lowercase();
        ["localhost", own_name].contains(&&*host)
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// A bearer token, or the password of any user.
fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, credentials) = value.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = STANDARD.decode(credentials.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.trim_ascii().into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(ip: &str, token: Option<&str>, insecure: bool) -> Result<HttpAccess> {
        HttpAccess::new("gpu-1:7401", ip.parse().unwrap(), token, insecure)
    }

    fn admits(access: &HttpAccess, host: &str, authorization: &str) -> bool {
        let headers = [(header::HOST, host), (header::AUTHORIZATION, authorization)];
        access.admits(
            &headers.map(|(name, at)| (name, at.parse().unwrap())).into_iter().collect(),
            || true,
        )
    }

    #[test]
    fn beyond_loopback_only_the_whole_read_only_token_admits() {
        let guarded = access("0.0.0.0", Some("se:cret\n"), true).unwrap();
        let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
        let token = Token::new(Some("se:cret")).read_only().unwrap();
        let bearer = format!("Bearer {token}");
        for good in [&bearer, &format!("bearer  {token}"), &basic(&format!("me:{token}"))] {
            assert!(admits(&guarded, "gpu-1", good), "{good}");
        }
        for bad in ["", "Bearer ", &bearer[..20], "Bearer se:cret", "Basic !", &basic(&token)] {
            assert!(!admits(&guarded, "localhost", bad), "{bad}");
        }
    }

    #[test]
    fn beyond_loopback_there_must_be_a_token_or_insecure() {
        assert!(access("::", Some(" "), false).is_err());
        assert!(admits(&access("::", None, true).unwrap(), "gpu-1", ""));
    }

    #[test]
    fn loopback_is_open_to_the_own_user_under_its_own_names_alone() {
        let local = access("127.0.1.1", Some("secret"), false).unwrap();
        for host in ["localhost:9", "127.0.0.1:7401", "[::1]:7401", "GPU-1:7401"] {
            assert!(admits(&local, host, ""), "{host}");
        }
        assert!(!local.admits(&HeaderMap::new(), || false));
        assert!(!admits(&local, "localhost.example:7401", ""));
        let bearer = format!("Bearer {}", local.token.as_ref().unwrap());
        assert!(admits(&local, "proxy.example", &bearer));
    }
}
