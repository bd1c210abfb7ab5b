//! What stops a script, and that all which it started stops with it.

use super::*;

#[test]
fn each_limit_is_named() {
    for (code, said) in [
        (
            "const a = []; for (;;) a.push(new Uint8Array(3e7));",
            "MB of memory",
        ),
        ("const f = () => f() + 1; f();", "MB of stack"),
        ("for (;;) console.log('x'.repeat(1000));", "MB of output"),
        ("return 'x'.repeat(5e6)", "MB of output"),
        (
            "await tools.shell({command: 'head -c 9000000 /dev/zero | tr \"\\\\0\" x'})",
            "from one call",
        ),
        (
            "await tools.write_file({path: 'a', content: 'x'.repeat(4e7)})",
            "MB at once",
        ),
    ] {
        has(fault_of(&Stage::new(), code), said);
    }
}

#[test]
fn calls_without_end_are_stopped() {
    has(
        fault_of(&Stage::new(), "for (;;) sleep(1e9);"),
        "100000 calls",
    );
}

#[test]
fn a_loop_cannot_catch_its_timeout() {
    let stage = Stage::new();
    let code = "await sleep(1);\nfor (;;) try { for (;;) {} } catch {}";
    let results = stage.calls([
        tool("run_script", json!({"code": code, "timeout_s": 0.5})),
        script("return 6 * 7"),
    ]);
    has(&results[0], "0.5 s");
    assert_eq!(results[1], "42");
}

#[test]
fn a_timeout_ends_the_command_that_was_running() {
    let stage = Stage::new();
    let code = format!("await tools.shell({{command: '{}'}})", stage.nap);
    let results = stage.calls([tool("run_script", json!({"code": code, "timeout_s": 1}))]);
    has(&results[0], "limit of 1 s");
    assert!(stage.napping().is_empty());
}

#[test]
fn a_cancel_ends_the_commands_of_a_script_and_of_its_agents() {
    let stage = Stage::new();
    obey(&stage);
    let nap = &stage.nap;
    put_flow(
        &stage,
        &format!("await Promise.all([tools.shell({{command: '{nap}'}}), agent('«{nap}»')])"),
    );
    let mut running = stage.start(&RUN);
    until(|| stage.napping().len() == 2);
    running.signal(libc::SIGINT);
    assert_eq!(running.code(), Some(130));
    assert!(stage.napping().is_empty());
}

#[test]
fn a_script_has_nothing_of_the_machine() {
    let code = "return [typeof std, typeof os, typeof process, typeof performance, typeof WeakRef, await import('os').catch(() => 'undefined')]";
    assert_eq!(returned(&Stage::new(), code), json!(vec!["undefined"; 6]));
}

#[test]
fn scripts_call_each_other_only_so_deep() {
    let code = "const code = 'return tools.run_script({code: args[0], args})'; await tools.run_script({code, args: [code]})";
    has(fault_of(&Stage::new(), code), "4 deep");
}
