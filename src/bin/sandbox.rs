//! The `troupe-sandbox` program, which `troupe` runs as its sandbox helper.

use std::process::ExitCode;

fn main() -> ExitCode {
    troupe_sandbox::run_helper_if_asked();
    if std::env::args_os().nth(1) == Some("--version".into()) {
        println!("{}", troupe_sandbox::HELPER_VERSION);
        return ExitCode::SUCCESS;
    }
    eprintln!("troupe starts this program by itself; see `troupe doctor`");
    ExitCode::FAILURE
}
