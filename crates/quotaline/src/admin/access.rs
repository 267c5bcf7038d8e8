//! Who is calling the admin port, and whether they may.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use quotaline_records::Author;
use tonic::Status;

use super::convert::check_text;
use crate::config::{Address, Role, Token, is_loopback};
use crate::transport::Request;

/// Whoever calls a port that has no tokens.
const LOCAL: &str = "local";

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

impl Caller {
    pub fn author(self, on_behalf_of: String, reason: String) -> Result<Author, Status> {
        check_text("on_behalf_of", &on_behalf_of)?;
        check_text("reason", &reason)?;
        Ok(Author { actor: self.name, on_behalf_of, reason })
    }
}

pub struct Access {
    /// Hashes have one length, and these compare in constant time.
    tokens: Vec<(blake3::Hash, Caller)>,
    /// Without tokens, only where a request comes from tells the operator from a web page.
    is_open_to_browsers: bool,
}

impl Access {
    pub fn new(tokens: &[Token], address: &Address) -> Self {
        let hashed = |Token { name, role, secret }: &Token| {
            (blake3::hash(secret.expose().as_bytes()), Caller { name: name.clone(), role: *role })
        };
        Self {
            tokens: tokens.iter().map(hashed).collect(),
            is_open_to_browsers: tokens.is_empty() && matches!(address, Address::Tcp { .. }),
        }
    }

    /// Refuses what a page from elsewhere can make a browser send: a request from another origin, or one
    /// to a name of the page's own that has been pointed at this machine.
    pub fn check_origin(&self, request: &Request) -> Result<(), Status> {
        if !self.is_open_to_browsers {
            return Ok(());
        }
        let header = request.headers().get(HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
        let authority = request.uri().authority().or(header.as_ref());
        let Some(authority) = authority.filter(|it| is_loopback(it.host().trim_matches(['[', ']']))) else {
            return Err(Status::permission_denied(
                "without tokens, the admin port answers only under the name localhost or a loopback address",
            ));
        };
        let is_ours = |origin: &[u8]| {
            let rest = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
            rest.is_some_and(|rest| rest.eq_ignore_ascii_case(authority.as_str().as_bytes()))
        };
        match request.headers().get_all(ORIGIN).iter().all(|origin| is_ours(origin.as_bytes())) {
            true => Ok(()),
            false => Err(Status::permission_denied("the admin port does not answer other web pages")),
        }
    }

    pub fn authorise(&self, request: &Request, needed: Role) -> Result<Caller, Status> {
        if self.tokens.is_empty() {
            return Ok(Caller { name: LOCAL.into(), role: Role::Admin });
        }
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer =
            header.and_then(|it| it.split_once(' ')).filter(|it| it.0.eq_ignore_ascii_case("bearer"));
        let Some((_, token)) = bearer else {
            return Err(Status::unauthenticated("a token is needed, as `Authorization: Bearer TOKEN`"));
        };
        let hash = blake3::hash(token.trim().as_bytes());
        match self.tokens.iter().find(|(known, _)| *known == hash) {
            Some((_, caller)) if caller.role >= needed => Ok(caller.clone()),
            Some((_, Caller { name, role })) => Err(Status::permission_denied(format!(
                "this call needs the role {}, and the token {name:?} has the role {}",
                needed.name(),
                role.name()
            ))),
            None => Err(Status::unauthenticated("the token is none of this server's")),
        }
    }
}
