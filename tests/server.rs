//! The status API. The workbench is tested in a browser, under `web/`.

use crate::{
    support::*,
    teams::{RUN, team},
};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

/// A troupe process that serves HTTP.
pub struct Served {
    pub process: Running,
    host: String,
    token: String,
}

pub struct Response {
    status: u16,
    /// The head and the body.
    pub text: String,
}

impl Served {
    pub fn start(stage: &Stage) -> Self {
        Self::start_with(stage, &[])
    }

    fn start_with(stage: &Stage, flags: &[&str]) -> Self {
        let mut process = stage.start(&[&["serve", "--port", "0"], flags].concat());
        let output = process.0.stdout.take().unwrap();
        Self::at(process, output)
    }

    /// Waits for `process` to print its address on `output`.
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

    fn port(&self) -> &str {
        self.host.rsplit(':').next().unwrap()
    }

    /// Sends a request. It has the right host, token and length unless `headers` names them.
    fn send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut request = format!("{line} HTTP/1.0\r\n");
        for (name, value) in [
            ("Host", self.host.clone()),
            ("Authorization", format!("Bearer {}", self.token)),
            ("Content-Length", body.len().to_string()),
        ] {
            if !headers.contains(name) {
                request += &format!("{name}: {value}\r\n");
            }
        }
        let mut stream = TcpStream::connect(&self.host).unwrap();
        write!(stream, "{request}{headers}\r\n{body}").unwrap();
        stream
    }

    pub fn ask(&self, line: &str, headers: &str, body: &str) -> Response {
        let text = io::read_to_string(self.send(line, headers, body)).unwrap();
        let status = text[9..12].parse().unwrap();
        Response { status, text }
    }

    #[track_caller]
    pub fn json(&self, line: &str, body: Value) -> Value {
        let Response { status, text } = self.ask(line, "", &body.to_string());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// Headers that carry the cookie which the token's address sets, and no token.
    fn cookie_headers(&self) -> String {
        let response = self.ask(&format!("GET /?token={}", self.token), NO_TOKEN, "");
        let (_, rest) = response.text.split_once("set-cookie: ").unwrap();
        let cookie = rest.split(';').next().unwrap();
        format!("{NO_TOKEN}Cookie: {cookie}\r\n")
    }
}

const NO_TOKEN: &str = "Authorization: none\r\n";

/// The request must get this status, and the content security policy.
#[track_caller]
fn check(server: &Served, line: &str, headers: &str, status: u16) {
    let response = server.ask(line, headers, "");
    assert_eq!(response.status, status);
    has(response.text, "default-src 'none'");
}

#[test]
fn only_the_health_check_needs_no_token() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    check(&server, "GET /healthz", NO_TOKEN, 200);
    check(
        &server,
        "GET /metrics",
        "Authorization: Bearer wrong\r\n",
        401,
    );
}

#[test]
fn only_a_loopback_name_gets_in() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let tunnelled = "Host: localhost:9\r\nOrigin: http://localhost:9\r\n";
    check(&server, "GET /api/status", tunnelled, 200);
    check(&server, "GET /", "Host: 127.0.0.1.example.org\r\n", 403);
}

#[test]
fn the_cookie_holds_only_for_the_server_s_own_pages() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let cookie = server.cookie_headers();
    check(&server, "GET /api/status", &cookie, 200);
    let from_another_port = format!("{cookie}Sec-Fetch-Site: same-site\r\n");
    check(&server, "GET /api/status", &from_another_port, 401);
}

#[test]
fn another_origin_is_refused() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let origin = "Origin: http://127.0.0.1:9\r\n";
    check(&server, "POST /api/sessions/last/cancel", origin, 403);
}

#[test]
fn a_bad_request_gets_a_status_that_says_why() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    check(
        &server,
        "POST /api/sessions",
        "Content-Length: 99000000\r\n",
        413,
    );
    check(&server, "POST /api/sessions", "", 400);
    check(&server, "GET /api/sessions/../events", "", 404);
}

#[test]
fn a_port_that_is_taken_is_refused_with_the_cure() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let ran = stage.exits(1, &["serve", "--port", server.port()]);
    has(ran.err, "choose another port");
}

/// A session that was started over the API, with its stream of events from the third on.
struct ApiSession {
    server: Served,
    id: String,
    stream: io::Lines<BufReader<TcpStream>>,
    next_seq: u64,
}

impl ApiSession {
    /// Starts a turn that asks to create `~/yes` and `~/no`. Allows the first, and denies the second.
    fn start(stage: &Stage) -> Self {
        let server = Served::start(stage);
        let calls = [escalated(">~/yes", "full"), escalated(">~/no", "full")];
        stage.model.script([call(calls), say("done")]);
        let created = server.json(
            "POST /api/sessions",
            json!({"prompt": "go", "cwd": stage.work}),
        );
        let id = created["id"].as_str().unwrap().to_owned();
        let stream = server.send(
            &format!("GET /api/sessions/{id}/events"),
            "Accept: text/event-stream\r\nLast-Event-ID: 1\r\n",
            "",
        );
        for decision in ["allow", "deny"] {
            until(|| server.json("GET /api/approvals", json!({})) != json!([]));
            let waiting = server.json("GET /api/approvals", json!({}));
            let line = format!("POST /api/approvals/{}", waiting[0]["id"].as_str().unwrap());
            server.json(&line, json!({"decision": decision}));
        }
        Self {
            server,
            id,
            stream: BufReader::new(stream).lines(),
            next_seq: 2,
        }
    }

    /// Reads up to the next end of a turn, and asserts that no event on the way is missing or repeated.
    fn next_turn_end(&mut self) -> Value {
        loop {
            let line = self.stream.next().unwrap().unwrap();
            let Some(data) = line.strip_prefix("data:") else {
                continue;
            };
            let Ok(event) = serde_json::from_str::<Value>(data) else {
                continue;
            };
            assert_eq!(event["seq"], self.next_seq);
            self.next_seq += 1;
            if event["type"] == "turn/end" {
                return event;
            }
        }
    }
}

#[test]
fn a_decision_over_the_api_settles_whether_a_call_runs() {
    let stage = Stage::new();
    let mut session = ApiSession::start(&stage);
    session.next_turn_end();
    assert!(stage.user.join("yes").exists());
    assert!(!stage.user.join("no").exists());
}

#[test]
fn the_stream_goes_on_into_the_next_turn() {
    let stage = Stage::new();
    let mut session = ApiSession::start(&stage);
    session.next_turn_end();
    let line = format!("POST /api/sessions/{}/messages", session.id);
    session.server.json(&line, json!({"text": "again"}));
    assert_eq!(session.next_turn_end()["data"]["turn"], 2);
}

/// Starts a team with a status port, and waits until the first of its two tasks is in a long command.
fn start_team(stage: &Stage) -> Served {
    team(stage, "", "coding", &[("a", ""), ("b", "after = ['a']")]);
    stage.model.script([call([sh(&stage.nap)])]);
    let mut command = stage.command(&[RUN, &["--status-port", "0"]].concat());
    let mut process = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let errors = process.0.stderr.take().unwrap();
    let status_port = Served::at(process, errors);
    stage.wait_for_nap();
    status_port
}

#[track_caller]
fn check_shows_the_team(server: &Served) {
    let status = server.json("GET /api/status", json!({}));
    let tasks = &status["runs"][0]["tasks"];
    assert_eq!(tasks[0]["status"], "running");
    assert_eq!(tasks[1]["status"], "pending");
    has_all(
        status["actors"].to_string(),
        &["team-leader", "tool-executor"],
    );
    has(
        server.ask("GET /metrics", "", "").text,
        "pool=\"commands\"} 1",
    );
}

#[test]
fn a_team_in_another_process_shows_in_serve() {
    let stage = Stage::new();
    stage.troupe(&["run", "another run"]);
    let server = Served::start(&stage);
    let _team = start_team(&stage);
    check_shows_the_team(&server);
}

#[test]
fn a_team_shows_on_its_status_port() {
    let stage = Stage::new();
    stage.troupe(&["run", "another run"]);
    check_shows_the_team(&start_team(&stage));
}

#[test]
fn a_team_is_resumed_with_the_servers_own_settings() {
    let stage = Stage::new();
    drop(start_team(&stage));
    stage.model.script([say("done")]);
    let id = stage.last_id();
    let server = Served::start_with(&stage, &["-c", "model.max_output_tokens=777"]);
    server.json(&format!("POST /api/sessions/{id}/resume"), json!({}));
    until(|| stage.sessions()[0]["status"] == "done");
    has(stage.model.last().raw, ":777");
}

#[test]
fn a_status_port_starts_no_session() {
    let stage = Stage::new();
    let status_port = start_team(&stage);
    assert_eq!(status_port.ask("POST /api/sessions", "", "").status, 405);
}

#[test]
fn a_status_port_shows_no_other_run() {
    let stage = Stage::new();
    stage.troupe(&["run", "another run"]);
    let line = format!("GET /api/sessions/{}/events", stage.last_id());
    let status_port = start_team(&stage);
    assert_eq!(status_port.ask(&line, "", "").status, 404);
}

#[test]
fn a_field_that_would_be_ignored_is_refused() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let body = r#"{"prompt": "x", "sandbox": "read-only"}"#;
    let Response { status, text } = server.ask("POST /api/sessions", "", body);
    assert_eq!(status, 400, "{text}");
    has(text, "unknown field `sandbox`");
}

/// Posts `body` to an action on a finished session, which must refuse it with these words.
#[track_caller]
fn check_refused(action: &str, body: Value, words: &str) {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    let server = Served::start(&stage);
    let line = format!("POST /api/sessions/last/{action}");
    let Response { status, text } = server.ask(&line, "", &body.to_string());
    assert_eq!(status, 400, "{text}");
    has(text, words);
}

#[test]
fn a_field_of_another_route_is_refused() {
    check_refused("rewind", json!({"task": "a"}), "unknown field `task`");
}

#[test]
fn a_later_message_takes_no_folder() {
    let body = json!({"text": "again", "cwd": "elsewhere"});
    check_refused("messages", body, "only for a new session");
}

#[test]
fn an_undo_takes_one_target() {
    check_refused("undo", json!({"turn": 1, "all": true}), "only one of");
}

#[test]
fn an_error_page_has_its_status() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    let server = Served::start(&stage);
    assert_eq!(server.ask("GET /s/last/request/1", "", "").status, 200);
    assert_eq!(server.ask("GET /s/last/request/9", "", "").status, 404);
}

#[test]
fn no_cookie_host_or_origin_gets_in_without_the_token() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let port = server.port();
    let sample = format!(
        "Cookie: a=b; troupe_{port}=; c\nHost: [::1]:{port}\nOrigin: http://localhost:{port}"
    );
    for mangled in troupe_mangle::mangled(&[&sample], 300) {
        let mut headers = NO_TOKEN.to_owned();
        for line in mangled.lines().filter(|line| !line.trim().is_empty()) {
            headers += line;
            headers += "\r\n";
        }
        let status = server.ask("GET /api/status", &headers, "").status;
        assert!((400..500).contains(&status), "{status} for {headers:?}");
    }
}

#[test]
fn forgetting_a_rule_that_is_not_there_is_refused() {
    let stage = Stage::new();
    let server = Served::start(&stage);
    let rule = json!({"need": "git", "words": ["git", "commit"], "exact": false});
    let body = json!({"name": rule.to_string()}).to_string();
    let response = server.ask("POST /api/rules/remove", "", &body);
    assert_eq!(response.status, 404);
    has(response.text, "no such rule");
}
