//! Has the linker make the programs smaller, where it can.

use std::{env, fs, io, path::PathBuf, process::Command};

const LINKER_FLAGS: [&str; 2] = [
    // Keeps one copy of each generic function that several crates have compiled.
    "-Wl,--icf=all",
    // Packs the relocations, which every start reads.
    "-Wl,-z,pack-relative-relocs",
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    if !is_native || env::var("PROFILE").is_ok_and(|profile| profile != "release") {
        return Ok(());
    }
    for flag in LINKER_FLAGS {
        if works(flag)? {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
    Ok(())
}

/// Whether an empty program links with `flag`, and runs. That depends on the linker and on glibc.
fn works(flag: &str) -> io::Result<bool> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let program = PathBuf::from(variable("OUT_DIR")?).join("empty");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    if let Ok(linker) = variable("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg(format!("-Clink-arg={flag}"));
    rustc.arg(source).arg("-o").arg(&program);
    Ok(rustc.output()?.status.success() && Command::new(program).output()?.status.success())
}
