//! The `troupe-sandbox` program, which `troupe` runs as its sandbox helper.

use std::process::ExitCode;

fn main() -> ExitCode {
    troupe_sandbox::run_helper_if_asked();
    eprintln!("troupe starts this program by itself; see `troupe doctor`");
    ExitCode::FAILURE
}
