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

#[test]
fn the_small_helper_beside_troupe_is_used() {
    let broken =
        r"printf '#!/bin/sh\necho the small one >&2' > troupe-sandbox; chmod +x troupe-sandbox";
    has(output_with(broken), "the small one");
}

#[test]
fn a_helper_that_somebody_else_owns_is_not_used() {
    // Only root can give a file away, and only for others is `/bin/false` somebody else's.
    let planted =
        "cp /bin/false troupe-sandbox; chown 1 troupe-sandbox || ln -sf /bin/false troupe-sandbox";
    has(output_with(planted), "42");
}
