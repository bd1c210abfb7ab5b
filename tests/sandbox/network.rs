//! The proxy, against the test's own server on loopback.

use super::answering;
use crate::support::*;
use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

/// A server that answers each request with its first line. Gives its port.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let body = format!("served {}\n", head.first().map_or("", String::as_str));
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .ok();
        }
    });
    port
}

fn fetch(flags: &str, port: u16) -> Call {
    escalated(
        &format!("curl -s {flags} http://127.0.0.1:{port}/页"),
        "network",
    )
}

#[test]
fn a_grant_does_not_reach_this_machine_around_the_proxy() {
    for backend in BACKENDS {
        let results = answering(
            &Stage::on(backend),
            [fetch("--noproxy '*'", echo_server())],
            &[("the network", "y")],
        );
        lacks(&results[0], "served");
    }
}

#[test]
fn a_local_service_is_asked_about_and_named_when_refused() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        let port = echo_server();
        let keys = [("the network", "y"), ("wants to reach", "n")];
        let results = answering(&stage, [fetch("", port)], &keys);
        has(&results[0], &format!("not let reach 127.0.0.1:{port}"));
        assert_eq!(stage.event_fields("agent/network", "allowed"), [false]);
    }
}

#[test]
fn a_listed_host_is_reached_plainly_and_through_a_tunnel_and_logged() {
    for backend in BACKENDS {
        for flags in ["", "--proxytunnel"] {
            let stage = Stage::new();
            let port = echo_server();
            stage.configure(&format!(
                "[sandbox]\nbackend = '{backend}'\nhosts = ['127.0.0.1:{port}']"
            ));
            let results = answering(&stage, [fetch(flags, port)], &[("the network", "y")]);
            has(&results[0], "served GET /");
            assert_eq!(stage.event_fields("agent/network", "port"), [port]);
        }
    }
}

#[test]
fn a_remembered_rule_keeps_to_its_hosts() {
    let stage = Stage::new();
    let command = escalated("xargs curl -s -K urls", "network");
    let [first, second] = [echo_server(), echo_server()];
    let aim = |port: u16| stage.put("urls", format!("url = http://127.0.0.1:{port}/\n"));
    aim(first);
    answering(
        &stage,
        [command.clone()],
        &[("the network", "a"), ("wants to reach", "a")],
    );
    has(
        stage.troupe(&["rules"]).out,
        &format!("to 127.0.0.1:{first}"),
    );
    has(&stage.calls([command.clone()])[0], "served");
    aim(second);
    has(&stage.calls([command])[0], "not let reach");
}

/// The person's own proxy is the test's server, so nothing leaves this machine. The addresses are for documentation.
fn behind_a_proxy() -> (Stage, Call) {
    let mut stage = Stage::new();
    stage.env.push((
        "http_proxy".into(),
        format!("http://127.0.0.1:{}", echo_server()),
    ));
    stage.env.push(("no_proxy".into(), "127.0.0.1".into()));
    stage.put("urls", "url = http://192.0.2.1/a\n");
    (stage, escalated("curl -s -K urls", "network"))
}

#[test]
fn the_persons_own_proxy_is_used() {
    let (stage, command) = behind_a_proxy();
    let results = answering(&stage, [command], &[("the network", "y")]);
    has(&results[0], "served GET http://192.0.2.1/a");
}

#[test]
fn a_rule_learns_the_public_hosts_of_the_command_that_it_was_made_for() {
    let (stage, command) = behind_a_proxy();
    answering(&stage, [command.clone()], &[("the network", "a")]);
    has(&stage.calls([command.clone()])[0], "served");
    stage.put("urls", "url = http://192.0.2.2/a\n");
    has(&stage.calls([command])[0], "not let reach 192.0.2.2");
}

#[test]
fn a_sessions_commands_reach_each_others_servers() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.put("page", "own\n");
        let serve =
            "python3 -u -m http.server 0 >log 2>&1 & until grep -qs port log; do sleep 0.05; done";
        let get = "curl -s localhost:$(grep -o 'port [0-9]*' log | cut -c6-)/page";
        assert_eq!(stage.calls([sh(serve), sh(get)])[1], "own\n", "{backend}");
    }
}

#[test]
fn a_url_is_refused_as_a_host() {
    let ran = Stage::new().exits(
        2,
        &["run", "go", "-c", "sandbox.hosts=['https://example.org/']"],
    );
    has(ran.err, "write a host alone");
}

#[test]
fn a_command_with_the_grant_reaches_its_own_server_unasked() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.put("page", "own\n");
        let script = "python3 -u -m http.server 0 >log 2>&1 & until grep -qs port log; do sleep 0.05; done
            url=localhost:$(grep -o 'port [0-9]*' log | cut -c6-)/page; curl -s $url; curl -s --proxytunnel $url";
        let results = answering(
            &stage,
            [escalated(script, "network")],
            &[("the network", "y")],
        );
        assert_eq!(results, ["own\nown\n"], "{backend}");
    }
}

#[test]
fn git_uses_the_proxy_whatever_its_own_settings_name() {
    let (stage, _) = behind_a_proxy();
    stage.shell("git config --global http.proxy http://127.0.0.1:1");
    let command = escalated("git ls-remote http://192.0.2.1/a", "network");
    answering(&stage, [command], &[("the network", "y")]);
    assert_eq!(stage.event_fields("agent/network", "host"), ["192.0.2.1"]);
}
