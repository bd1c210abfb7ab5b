//! The `troupe-knowledge` program, which `troupe` starts for each knowledge base that it opens.

fn main() -> std::process::ExitCode {
    troupe_lancedb::main()
}
