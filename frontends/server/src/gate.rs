//! Who may ask: only a holder of the token, through a loopback name, from no other site.

use crate::http::{Request, refusal};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::io::Read;
use troupe::{
    config::{Dirs, read_json, write_json},
    event::Digest,
};
use warp::{
    Reply,
    http::{HeaderValue, StatusCode},
    reply::Response,
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The check that every request passes before it is routed.
pub struct Gate {
    token: String,
    /// Browsers share cookies between ports, so each server has a name of its own.
    cookie_name: String,
    /// With it, a page that is open gets the token of the next server on this port. It is never sent back, so whoever holds
    /// the port in between learns nothing.
    page_key: Option<String>,
    /// What such a page hashes with its key.
    challenge: String,
}

/// The contents of `workbench.json`.
#[derive(Serialize, Deserialize)]
struct Secret {
    secret: String,
}

fn random_word() -> Result<String> {
    let mut random = [0; 32];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(format!("{:.40}", Digest(random)))
}

fn hashed(first: &str, second: &str) -> String {
    format!("{:x}", Sha256::digest(format!("{first} {second}")))
}

/// Hashes are compared, so the time taken says nothing of the secret.
fn is_same(offered: &str, secret: &str) -> bool {
    Digest::of(offered.as_bytes()) == Digest::of(secret.as_bytes())
}

impl Gate {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self {
            token: random_word()?,
            cookie_name: format!("troupe_{port}"),
            page_key: None,
            challenge: random_word()?,
        })
    }

    pub fn allow_rejoining(&mut self, dirs: &Dirs) -> Result<()> {
        let file = dirs.data.join("workbench.json");
        let stored = match read_json(&file)? {
            Some(stored) => stored,
            None => {
                let new = Secret {
                    secret: random_word()?,
                };
                write_json(&file, &new)?;
                new
            }
        };
        self.page_key = Some(hashed(&self.cookie_name, &stored.secret));
        Ok(())
    }

    pub fn page_key(&self) -> Option<&str> {
        self.page_key.as_deref()
    }

    /// Gives the challenge, or the cookie to a page that has met it.
    fn rejoin(&self, request: &Request) -> Option<Response> {
        let key = self.page_key.as_ref()?;
        match request.header("x-troupe-proof") {
            None => Some(self.challenge.clone().into_response()),
            Some(proof) => is_same(proof, &hashed(&self.challenge, key)).then(|| self.sign_in()),
        }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Checks a request. Gives its answer if it needs no route, and `None` if it may go on to one.
    pub fn admit(&self, path: &str, request: &Request) -> Result<Option<Response>> {
        let host = request.header("host").unwrap_or_default();
        if !is_own_name(host) || !is_same_origin(request, host) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "requests for another host, or from another site, are refused",
            ));
        }
        if path == "/healthz" {
            return Ok(Some("ok\n".into_response()));
        }
        if path == "/rejoin"
            && let Some(answer) = self.rejoin(request)
        {
            return Ok(Some(answer));
        }
        if path == "/" && self.is_token(request.query.get("token").map(String::as_str)) {
            return Ok(Some(self.sign_in()));
        }
        if !self.has_bearer_token(request) && !self.has_cookie(request) {
            return Err(refusal(
                StatusCode::UNAUTHORIZED,
                "open the address that troupe printed, or send its token as `Authorization: Bearer`",
            ));
        }
        Ok(None)
    }

    /// Gives a browser the token as a cookie, and sends it on to the first page.
    fn sign_in(&self) -> Response {
        let cookie = format!(
            "{}={}; Path=/; HttpOnly; SameSite=Strict",
            self.cookie_name, self.token
        );
        // A page and not a redirect: after a link from another site, a redirect would arrive without the cookie.
        let onward = warp::reply::html(
            "<!doctype html><meta http-equiv=\"refresh\" content=\"0; url=/\"><title>troupe</title>",
        );
        warp::reply::with_header(onward, "Set-Cookie", cookie).into_response()
    }

    fn has_bearer_token(&self, request: &Request) -> bool {
        let bearer = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        self.is_token(bearer)
    }

    /// Whether the token came as a cookie. That does not count if another site or port made the request.
    fn has_cookie(&self, request: &Request) -> bool {
        let from_elsewhere = matches!(
            request.header("sec-fetch-site"),
            Some("same-site" | "cross-site")
        );
        self.is_token(request.cookie(&self.cookie_name)) && !from_elsewhere
    }

    fn is_token(&self, offered: Option<&str>) -> bool {
        offered.is_some_and(|offered| is_same(offered, &self.token))
    }
}

/// Whether a `Host` header is one of the server's names. Any port will do, since a tunnel may choose its own.
///
/// Not every name of loopback is one: browsers let other sites reach `0.0.0.0`, and DNS may answer for `*.localhost`.
fn is_own_name(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether a request names no origin, or the host that it was sent to.
fn is_same_origin(request: &Request, host: &str) -> bool {
    let Some(origin) = request.headers.get("origin") else {
        return true;
    };
    let own = format!("http://{host}");
    origin.as_bytes().eq_ignore_ascii_case(own.as_bytes())
}

/// Adds the headers that every response carries.
pub fn with_security_headers(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    for (name, value) in headers {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
