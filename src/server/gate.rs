//! Who may ask: only a holder of the token, through a loopback name, from no other site.

use super::{Refusal, Request};
use anyhow::Result;
use std::io::Read;
use troupe_core::event::Digest;
use warp::{
    Reply,
    http::{HeaderValue, StatusCode},
    reply::Response,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Gate {
    token: String,
    /// Browsers share cookies between ports, so each server has a name of its own.
    cookie: String,
}

pub fn cookie<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request
        .header("cookie")?
        .split(';')
        .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Any port, since a tunnel may choose its own.
fn is_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

impl Gate {
    pub fn new(port: u16) -> Result<Self> {
        let mut random = [0; 32];
        std::fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        Ok(Self {
            token: format!("{:.40}", Digest(random)),
            cookie: format!("troupe_{port}"),
        })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Hashes are compared, so the time taken says nothing of the token.
    fn is_token(&self, offered: Option<&str>) -> bool {
        offered.is_some_and(|offered| {
            Digest::of(offered.as_bytes()) == Digest::of(self.token.as_bytes())
        })
    }

    /// An answer that needs no route, or leave to go on.
    pub fn admit(&self, path: &str, request: &Request) -> Result<Option<Response>> {
        let host = request.header("host").unwrap_or_default();
        let own_origin = request.headers.get("origin").is_none_or(|origin| {
            origin
                .as_bytes()
                .eq_ignore_ascii_case(format!("http://{host}").as_bytes())
        });
        anyhow::ensure!(
            is_loopback(host) && own_origin,
            Refusal(
                StatusCode::FORBIDDEN,
                "requests for another host, or from another site, are refused".into()
            )
        );
        if path == "/healthz" {
            return Ok(Some("ok\n".into_response()));
        }
        if path == "/" && self.is_token(request.query.get("token").map(String::as_str)) {
            let cookie = format!(
                "{}={}; Path=/; HttpOnly; SameSite=Strict",
                self.cookie, self.token
            );
            // A page and not a redirect: after a link from another site, a redirect would arrive without the cookie.
            let onward = warp::reply::html(
                "<!doctype html><meta http-equiv=\"refresh\" content=\"0; url=/\"><title>troupe</title>",
            );
            return Ok(Some(
                warp::reply::with_header(onward, "Set-Cookie", cookie).into_response(),
            ));
        }
        let bearer = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        let from_elsewhere = matches!(
            request.header("sec-fetch-site"),
            Some("same-site" | "cross-site")
        );
        let known = self.is_token(bearer)
            || self.is_token(cookie(request, &self.cookie)) && !from_elsewhere;
        anyhow::ensure!(
            known,
            Refusal(
                StatusCode::UNAUTHORIZED,
                "open the address that troupe printed, or send its token as `Authorization: Bearer`".into()
            )
        );
        Ok(None)
    }
}

pub fn hardened(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    headers.into_iter().for_each(|(name, value)| {
        _ = response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value))
    });
    response
}
