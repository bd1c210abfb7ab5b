//! The `troupe` program: it starts the library, and hands it to the front end that the arguments ask for.

use anyhow::Result;
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
};
use tracing_subscriber::fmt::format::FmtSpan;
use troupe::Troupe;
use troupe_command_line::{FrontEnd, Invocation, TeamWatcher};
use troupe_server::Listener;
use troupe_terminal::{Exit, output};

const MAX_BLOCKING_THREADS: usize = 32;

fn main() -> ExitCode {
    troupe::run_helper_if_asked();
    keep_candle_to_our_cores();
    let front_end = troupe_command_line::parse();
    trace_if_asked();
    let exit = run(front_end).unwrap_or_else(|error| {
        output::note(&format!("troupe: {error:#}"));
        Exit::of_error(&error)
    });
    ExitCode::from(exit as u8)
}

/// candle starts a spinning thread for each of the machine's cores, also in a container that has two of them.
fn keep_candle_to_our_cores() {
    const VARIABLE: &str = "CANDLE_NUM_THREADS";
    let Ok(ours) = std::thread::available_parallelism() else {
        return;
    };
    // SAFETY: it only reads a number.
    let all = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    if (ours.get() as libc::c_long) < all && std::env::var_os(VARIABLE).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(VARIABLE, ours.to_string()) };
    }
}

fn trace_if_asked() {
    if let Ok(filter) = std::env::var("TROUPE_LOG") {
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_span_events(FmtSpan::CLOSE)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
    }
}

fn run(front_end: FrontEnd) -> Result<Exit> {
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let exit = catch_unwind(AssertUnwindSafe(|| tokio.block_on(dispatch(front_end))));
    // Shutting down would wait for abandoned work, such as a download or a read from the terminal.
    std::mem::forget(tokio);
    exit.unwrap_or(Ok(Exit::Failed))
}

async fn dispatch(front_end: FrontEnd) -> Result<Exit> {
    let troupe = Troupe::builder().build()?;
    match front_end {
        FrontEnd::Tui { session, choices } => troupe_tui::open(&troupe, session, choices).await,
        FrontEnd::Server { port, choices } => troupe_server::serve(&troupe, port, choices).await,
        FrontEnd::Acp { choices } => troupe_acp::serve(&troupe, choices).await,
        FrontEnd::CommandLine(invocation) => {
            let watcher = status_server(&troupe, &invocation).await?;
            invocation.run(&troupe, watcher).await
        }
    }
}

/// Takes the port of `--status-port` now, so that a busy one is refused before any team starts.
async fn status_server(troupe: &Troupe, invocation: &Invocation) -> Result<Option<TeamWatcher>> {
    let Some(port) = invocation.status_port(troupe).await? else {
        return Ok(None);
    };
    let listener = Listener::bind(port)?;
    let troupe = troupe.clone();
    Ok(Some(Box::new(move |team| {
        troupe_server::serve_status(&troupe, listener, team)
    })))
}
