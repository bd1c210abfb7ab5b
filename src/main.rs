fn main() -> std::process::ExitCode {
    troupe_cli::run_helper_if_asked();
    troupe_cli::cli::main()
}
