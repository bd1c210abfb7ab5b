//! The `troupe-knowledge` program, which `troupe` starts for each knowledge base and each embedding model.

fn main() -> std::process::ExitCode {
    troupe_lancedb::main()
}
