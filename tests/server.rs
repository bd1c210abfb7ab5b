//! The status API. The workbench is tested in a browser, under `web/`.

use crate::{
    support::*,
    teams::{RUN, team},
};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

pub struct Served {
    pub process: Running,
    host: String,
    token: String,
}

impl Served {
    pub fn start(s: &Stage) -> Self {
        let mut process = s.start(&["serve", "--port", "0"]);
        let output = process.0.stdout.take().unwrap();
        Self::at(process, output)
    }

    fn at(process: Running, output: impl Read + Send + 'static) -> Self {
        let mut lines = BufReader::new(output).lines();
        let address = lines
            .find_map(|line| line.unwrap().strip_prefix("http://").map(String::from))
            .unwrap();
        std::thread::spawn(|| lines.count());
        let (host, token) = address.split_once("/?token=").unwrap();
        Self {
            process,
            host: host.into(),
            token: token.into(),
        }
    }

    fn send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let unless_given = |name: &str, value: String| {
            if headers.contains(name) {
                String::new()
            } else {
                format!("{name}: {value}\r\n")
            }
        };
        let usual = [
            ("Host", self.host.clone()),
            ("Authorization", format!("Bearer {}", self.token)),
            ("Content-Length", body.len().to_string()),
        ];
        write!(
            stream,
            "{line} HTTP/1.0\r\n{}{headers}\r\n{body}",
            usual
                .map(|(name, value)| unless_given(name, value))
                .concat()
        )
        .unwrap();
        stream
    }

    fn ask(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let response = std::io::read_to_string(self.send(line, headers, body)).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    fn json(&self, line: &str, body: Value) -> Value {
        let (status, response) = self.ask(line, "", &body.to_string());
        assert_eq!(status, 200, "{response}");
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

#[test]
fn only_the_token_through_a_loopback_name_gets_in() {
    let s = Stage::new();
    let server = Served::start(&s);
    let cookie = server
        .ask(
            &format!("GET /?token={}", server.token),
            "Authorization: none\r\n",
            "",
        )
        .1;
    let cookie = format!(
        "Authorization: none\r\nCookie: {}\r\n",
        cookie
            .split("set-cookie: ")
            .nth(1)
            .unwrap()
            .split(';')
            .next()
            .unwrap()
    );
    for (line, headers, status) in [
        ("GET /healthz", "Authorization: none\r\n", 200),
        (
            "GET /api/status",
            "Host: localhost:9\r\nOrigin: http://localhost:9\r\n",
            200,
        ),
        ("GET /api/status", &cookie, 200),
        (
            "GET /api/status",
            &format!("{cookie}Sec-Fetch-Site: same-site\r\n"),
            401,
        ),
        ("GET /metrics", "Authorization: Bearer wrong\r\n", 401),
        ("GET /", "Host: 127.0.0.1.example.org\r\n", 403),
        (
            "POST /api/sessions/last/cancel",
            "Origin: http://127.0.0.1:9\r\n",
            403,
        ),
        ("POST /api/sessions", "Content-Length: 99000000\r\n", 413),
        ("POST /api/sessions", "", 400),
        ("GET /api/sessions/../events", "", 404),
    ] {
        let (answered, response) = server.ask(line, headers, "");
        assert_eq!(answered, status, "{line} {headers}");
        has(response, "default-src 'none'");
    }
    has(
        s.exits(
            1,
            &["serve", "--port", server.host.split(':').nth(1).unwrap()],
        )
        .err,
        "choose another port",
    );
}

#[test]
fn a_session_is_started_approved_streamed_and_continued() {
    let s = Stage::new();
    let server = Served::start(&s);
    let full = |name: &str| {
        tool(
            "shell",
            json!({"command": format!(">~/{name}"), "escalate": "needed", "needs": "full"}),
        )
    };
    s.model
        .script([call([full("yes"), full("no")]), say("done")]);
    let id = server.json("POST /api/sessions", json!({"prompt": "go", "cwd": s.work}))["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut stream = BufReader::new(server.send(
        &format!("GET /api/sessions/{id}/events"),
        "Accept: text/event-stream\r\nLast-Event-ID: 1\r\n",
        "",
    ))
    .lines();
    for decision in ["allow", "deny"] {
        until(|| server.json("GET /api/approvals", json!({})) != json!([]));
        let waiting = server.json("GET /api/approvals", json!({}));
        server.json(
            &format!("POST /api/approvals/{}", waiting[0]["id"].as_str().unwrap()),
            json!({"decision": decision}),
        );
    }
    let mut events = stream
        .by_ref()
        .filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data:")?).ok())
        .zip(2..)
        .inspect(|(event, seq)| assert_eq!(event["seq"], *seq));
    events
        .find(|(event, _)| event["type"] == "turn/end")
        .unwrap();
    server.json(
        &format!("POST /api/sessions/{id}/messages"),
        json!({"text": "again"}),
    );
    assert_eq!(
        events
            .find(|(event, _)| event["type"] == "turn/end")
            .unwrap()
            .0["data"]["turn"],
        2
    );
    assert_eq!(
        ["yes", "no"].map(|name| s.user.join(name).exists()),
        [true, false]
    );
}

#[test]
fn a_team_in_another_process_shows_in_serve_and_on_its_own_port() {
    let s = Stage::new();
    s.troupe(&["run", "another run"]);
    let (other, server) = (s.last_id(), Served::start(&s));
    team(&s, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    s.model.script([call([sh(&s.nap)])]);
    let mut process = Running(
        s.command(&[RUN, &["--status-port", "0"]].concat())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let errors = process.0.stderr.take().unwrap();
    let own = Served::at(process, errors);
    s.wait_for_nap();
    for each in [&server, &own] {
        let status = each.json("GET /api/status", json!({}));
        assert_eq!(
            [0, 1].map(|n| status["runs"][0]["tasks"][n]["status"].clone()),
            ["running", "pending"]
        );
        ["team-leader", "tool-executor"]
            .iter()
            .for_each(|kind| has(status["actors"].to_string(), kind));
        has(each.ask("GET /metrics", "", "").1, "pool=\"commands\"} 1");
    }
    assert_eq!(
        [
            own.ask("POST /api/sessions", "", "").0,
            own.ask(&format!("GET /api/sessions/{other}/events"), "", "")
                .0
        ],
        [405, 404]
    );
}

#[test]
fn a_field_that_would_be_ignored_is_refused_and_an_error_page_has_its_status() {
    let s = Stage::new();
    s.troupe(&["run", "go"]);
    let server = Served::start(&s);
    let (status, said) = server.ask(
        "POST /api/sessions",
        "",
        r#"{"prompt": "x", "sandbox": "read-only"}"#,
    );
    assert!(
        status == 400 && said.contains("unknown field `sandbox`"),
        "{said}"
    );
    assert_eq!(
        [1, 9].map(|n| server.ask(&format!("GET /s/last/request/{n}"), "", "").0),
        [200, 404]
    );
}

#[test]
fn no_cookie_host_or_origin_gets_in_without_the_token() {
    let s = Stage::new();
    let server = Served::start(&s);
    let port = server.host.rsplit(':').next().unwrap();
    let sample = format!(
        "Cookie: a=b; troupe_{port}=; c\nHost: [::1]:{port}\nOrigin: http://localhost:{port}"
    );
    for headers in troupe_mangle::mangled(&[&sample], 300) {
        let headers: String = headers
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| format!("{line}\r\n"))
            .collect();
        let status = server
            .ask(
                "GET /api/status",
                &format!("Authorization: none\r\n{headers}"),
                "",
            )
            .0;
        assert!((400..500).contains(&status), "{status} for {headers:?}");
    }
}
