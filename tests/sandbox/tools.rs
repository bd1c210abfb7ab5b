//! Everyday tools, with the real programs and their registries: each download takes one approval.

use super::answering;
use crate::support::*;
use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

/// Under each sandbox: after the person's `setup`, downloads with one approval, and gives `afterwards` none.
#[track_caller]
fn works(setup: &str, download: &str, afterwards: &str, expected: &str) {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.commit();
        stage.shell(setup);
        let calls = [escalated(download, "network"), sh(afterwards)];
        let results = answering(&stage, calls, &[("the network", "y")]);
        lacks(results.join("\n"), "[exit code");
        has(&results[1], expected);
    }
}

#[test]
fn uv_adds_a_package() {
    works(
        "printf '[project]\\nname = \"x\"\\nversion = \"1\"\\nrequires-python = \">=3.9\"' >pyproject.toml",
        "uv add six==1.17.0",
        "uv run python -c 'import six; print(six.__version__)'",
        "1.17.0",
    );
}

#[test]
fn pip_installs_a_package() {
    works(
        "python3 -m venv --without-pip .venv",
        "pip --python .venv/bin/python install six==1.17.0",
        ".venv/bin/python -c 'import six; print(six.__version__)'",
        "1.17.0",
    );
}

#[test]
fn npm_installs_a_package() {
    works(
        "echo {} >package.json",
        "npm install --no-audit is-number@7.0.0",
        "npm exec -c \"node -p 'require(\\\"is-number\\\")(1)'\"",
        "true",
    );
}

#[test]
fn pnpm_adds_a_package() {
    works(
        "echo {} >package.json",
        "pnpm add is-number@7.0.0",
        "pnpm exec node -p 'require(\"is-number\")(1)'",
        "true",
    );
}

#[test]
fn cargo_fetches_a_crate() {
    works(
        "mkdir src; printf '[package]\\nname = \"x\"\\nedition = \"2021\"\\n[dependencies]\\nitoa = \"=1.0.15\"' >Cargo.toml
        echo 'fn main() { println!(\"{}\", itoa::Buffer::new().format(6 * 7)) }' >src/main.rs",
        "cargo fetch",
        "cargo run -q",
        "42",
    );
}

#[test]
fn go_gets_a_module() {
    // The registry is the test's own, behind the person's proxy, since go uses no proxy for loopback.
    let publish = "mkdir -p ../source/example.org/m@v1.0.0 ../served/http:/192.0.2.1/example.org/m/@v; cd ../source
        echo 'package m; const N = 42' >example.org/m@v1.0.0/m.go
        python3 -c 'import zipfile; zipfile.ZipFile(\"m.zip\", \"w\").write(\"example.org/m@v1.0.0/m.go\")'
        cd ../served/*/*/*/m/@v; mv $OLDPWD/m.zip v1.0.0.zip
        echo 'module example.org/m' >v1.0.0.mod; echo '{\"Version\": \"v1.0.0\"}' >v1.0.0.info";
    for backend in BACKENDS {
        let mut stage = Stage::on(backend);
        stage.shell(publish);
        let mut serve = stage.program("python3");
        serve.args([
            "-u",
            "-m",
            "http.server",
            "0",
            "-b",
            "127.0.0.1",
            "-d",
            "../served",
        ]);
        let mut server = Running(
            serve
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let said = BufReader::new(server.0.stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let url = said.split(['(', ')']).nth(1).unwrap();
        stage.env.push(("http_proxy".into(), url.into()));
        stage.env.push(("no_proxy".into(), "127.0.0.1".into()));
        stage.shell(
            "go env -w GOPROXY=http://192.0.2.1 GONOSUMDB=example.org; echo 'module x' >go.mod",
        );
        stage.put(
            "main.go",
            "package main; import \"example.org/m\"; func main() { println(m.N) }",
        );
        let calls = [
            escalated("go get example.org/m@v1.0.0", "network"),
            sh("go run ."),
        ];
        let results = answering(&stage, calls, &[("the network", "y")]);
        assert_eq!(results[1], "42\n", "{backend}: {}", results[0]);
    }
}

#[test]
fn pre_commit_installs_a_hooks_environment() {
    let hook = "{id: six, name: six, language: python, additional_dependencies: [six==1.17.0], always_run: true, \
        pass_filenames: false, entry: python -m six}";
    works(
        &format!(
            "echo 'repos: [{{repo: local, hooks: [{hook}]}}]' >.pre-commit-config.yaml; git add -A"
        ),
        "pre-commit install-hooks",
        "pre-commit run --all-files",
        "Passed",
    );
}

#[test]
fn git_lfs_shows_a_change_unasked_and_commits_with_one_approval() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.commit();
        stage.shell(
            "git lfs install; git lfs track '*.bin'; echo 1 >a.bin; git add -A; git commit -qm a",
        );
        let calls = [
            sh("echo 22 >a.bin; git status --short && git diff"),
            escalated("git commit -qam b", "git"),
        ];
        let results = answering(&stage, calls, &[("git commit", "y")]);
        has_all(&results[0], &[" M a.bin", "+size 3"]);
        lacks(results.join("\n"), "[exit code");
        has(stage.shell("git lfs fsck; git show HEAD:a.bin"), "size 3");
    }
}
