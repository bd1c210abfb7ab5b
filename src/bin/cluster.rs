//! The `troupe-cluster` program, which `troupe` starts to reach Temporal and an object store.

fn main() -> std::process::ExitCode {
    troupe_temporal::main()
}
