//! Which program starts the commands.

use crate::support::*;

/// Copies troupe into a folder of its own, where `install` may add to it, and has that copy run one command.
fn output_with(install: &str) -> String {
    let stage = Stage::new();
    let troupe = env!("CARGO_BIN_EXE_troupe");
    stage.shell(&format!(
        "mkdir ../bin; cd ../bin; cp '{troupe}' .; {install}"
    ));
    stage
        .model
        .script([call([sh("echo $((6 * 7))")]), say("done")]);
    let copy = stage.root.path().join("bin/troupe");
    let mut command = stage.program(copy.to_str().unwrap());
    command.args(["run", "go"]).output().unwrap();
    stage.model.last().results().concat()
}

#[test]
fn troupe_alone_is_its_own_helper() {
    has(output_with(""), "42");
}

/// A command that writes a helper of this version, which fails and says who it is.
fn failing_helper(version: &str) -> String {
    let script = format!(r"#!/bin/sh\necho troupe-sandbox {version}\necho the small one >&2");
    format!("printf '{script}' > troupe-sandbox; chmod +x troupe-sandbox")
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_small_helper_beside_troupe_is_used() {
    has(output_with(&failing_helper(VERSION)), "the small one");
}

#[test]
fn a_helper_of_another_version_is_not_used() {
    has(output_with(&failing_helper("0.0.1")), "42");
}

#[test]
fn a_link_is_not_used_as_the_helper() {
    let link = "mv troupe-sandbox real; ln -s real troupe-sandbox";
    has(
        output_with(&format!("{}; {link}", failing_helper(VERSION))),
        "42",
    );
}

#[test]
fn a_helper_that_somebody_else_owns_is_not_used() {
    // Only root can give a file away.
    if rustix::process::getuid().is_root() {
        let planted = format!("{}; chown 1 troupe-sandbox", failing_helper(VERSION));
        has(output_with(&planted), "42");
    }
}
