//! Who may ask: only a holder of the token, through a loopback name, from no other site.

use crate::http::{Request, refusal};
use anyhow::Result;
use std::io::Read;
use troupe::event::Digest;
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
}

impl Gate {
    pub fn new(port: u16) -> Result<Self> {
        let mut random = [0; 32];
        std::fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        Ok(Self {
            token: format!("{:.40}", Digest(random)),
            cookie_name: format!("troupe_{port}"),
        })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Checks a request. Gives its answer if it needs no route, and `None` if it may go on to one.
    pub fn admit(&self, path: &str, request: &Request) -> Result<Option<Response>> {
        let host = request.header("host").unwrap_or_default();
        if !is_loopback(host) || !is_same_origin(request, host) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "requests for another host, or from another site, are refused",
            ));
        }
        if path == "/healthz" {
            return Ok(Some("ok\n".into_response()));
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

    /// Whether `offered` is the token. Hashes are compared, so the time taken says nothing of it.
    fn is_token(&self, offered: Option<&str>) -> bool {
        offered.is_some_and(|offered| {
            Digest::of(offered.as_bytes()) == Digest::of(self.token.as_bytes())
        })
    }
}

/// Whether a `Host` header names loopback. Any port will do, since a tunnel may choose its own.
fn is_loopback(host: &str) -> bool {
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
