//! QuickJS, in the sealed process that runs one script.

use crate::{
    fault::{self, FILE_NAME, Fault},
    protocol::{Report, Start},
};
use rquickjs::{
    Coerced, Context, Ctx, Function, Object, Runtime, Value,
    context::{EvalOptions, intrinsic},
};
use std::{
    cell::{Cell, RefCell},
    io::{self, BufRead, BufWriter, Write},
    rc::Rc,
    time::{Duration, Instant},
};

/// The first argument that makes this program an engine.
pub(crate) const ARGUMENT: &str = "__run-script";
pub(crate) const MEMORY_MB: usize = 512;
pub(crate) const STACK_MB: usize = 2;
/// A global that no script can name by mistake.
const HOST: &str = "troupe host";

/// All but `performance` and weak references, which would differ in a replay.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

unsafe extern "C" {
    /// Reads the time zone, which a sealed process could not.
    safe fn tzset();
}

/// Runs a script, and never returns, if this process was started for that. Call it first in `main`.
pub fn run_engine_if_asked() {
    if std::env::args_os()
        .nth(1)
        .is_none_or(|first| first != ARGUMENT)
    {
        return;
    }
    tzset();
    let output = Output(Rc::new(RefCell::new(BufWriter::new(io::stdout()))));
    let served = troupe_sandbox::seal(((3 * MEMORY_MB) << 20) as u64).and_then(|()| serve(&output));
    if let Err(error) = served {
        output.fail(format!("The script's engine failed: {error}"));
    }
    output.flush();
    std::process::exit(0);
}

/// A write that fails is dropped: troupe has gone, and the next read ends the process.
#[derive(Clone)]
struct Output(Rc<RefCell<BufWriter<io::Stdout>>>);

impl Output {
    fn send(&self, line: &str) {
        writeln!(self.0.borrow_mut(), "{line}").ok();
    }

    fn fail(&self, message: String) {
        self.send(&serde_json::to_string(&Report::Failed(message)).unwrap_or_default());
    }

    fn flush(&self) {
        self.0.borrow_mut().flush().ok();
    }
}

fn serve(output: &Output) -> io::Result<()> {
    let mut lines = io::stdin().lock().lines();
    let start: Start = serde_json::from_str(&lines.next().unwrap_or(Ok(String::new()))?)?;
    let patience = Duration::from_millis(start.compute_ms);
    let began = Rc::new(Cell::new(Instant::now()));
    let runtime =
        limited_runtime(began.clone(), patience, output.clone()).map_err(io::Error::other)?;
    let context = Context::custom::<Intrinsics>(&runtime).map_err(io::Error::other)?;
    context.with(|ctx| {
        let mut stepped = begin(&ctx, &start, output.clone());
        while stepped.is_ok() {
            output.flush();
            let Some(Ok(line)) = lines.next() else { return };
            began.set(Instant::now());
            stepped = host(&ctx, "receive")
                .and_then(|receive| receive.call::<_, ()>((line,)))
                .and_then(|()| run_until_idle(&ctx));
        }
        let fault = if began.get().elapsed() > patience {
            Fault::TooSlow(patience)
        } else {
            Fault::Thrown
        };
        began.set(Instant::now());
        let (message, stack) = describe(&ctx, ctx.catch());
        output.fail(fault::explain(fault, &message, &stack, &start.code));
        output.flush();
    });
    // Freeing a large heap takes long, and the process is about to end.
    std::mem::forget((context, runtime));
    Ok(())
}

fn limited_runtime(
    began: Rc<Cell<Instant>>,
    patience: Duration,
    output: Output,
) -> rquickjs::Result<Runtime> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(MEMORY_MB << 20);
    runtime.set_max_stack_size(STACK_MB << 20);
    runtime.set_interrupt_handler(Some(Box::new(move || {
        // What it prints as it computes is shown meanwhile.
        output.flush();
        began.get().elapsed() > patience
    })));
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        |ctx, promise, reason, is_handled| {
            let note = host(&ctx, "noteRejection");
            if note
                .and_then(|note| note.call::<_, ()>((promise, reason, is_handled)))
                .is_err()
            {
                ctx.catch();
            }
        },
    )));
    Ok(runtime)
}

/// A function of the prelude's.
fn host<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Function<'js>> {
    ctx.globals().get::<_, Object<'js>>(HOST)?.get(name)
}

fn compile<'js>(ctx: &Ctx<'js>, name: &str, source: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(name.into());
    ctx.eval_with_options(source, options)
}

fn begin(ctx: &Ctx<'_>, start: &Start, output: Output) -> rquickjs::Result<()> {
    let numbers = RefCell::new(fastrand::Rng::with_seed(start.seed.into()));
    let random = Function::new(ctx.clone(), move || numbers.borrow_mut().f64())?;
    let send = Function::new(ctx.clone(), move |line: String| output.send(&line))?;
    let set_up = compile(ctx, "prelude", include_str!("prelude.js"))?;
    let functions: Object<'_> = set_up.call((send, random, start.time_ms as f64))?;
    ctx.globals().prop(HOST, functions)?;
    // The code keeps its lines' numbers.
    let source = format!(
        "(async function () {{{}\n}})",
        start.code.replace('\0', "\\0")
    );
    let body = compile(ctx, FILE_NAME, &source)?;
    host(ctx, "start")?.call::<_, ()>((body, start.args.to_string()))?;
    run_until_idle(ctx)
}

fn run_until_idle(ctx: &Ctx<'_>) -> rquickjs::Result<()> {
    if let Err(error) = ctx.drain_jobs() {
        return Err(ctx.throw(error.into_value(ctx)?));
    }
    host(ctx, "conclude")?.call(())
}

/// What was thrown in words, and its stack if it has one.
fn describe<'js>(ctx: &Ctx<'js>, thrown: Value<'js>) -> (String, String) {
    let stack = thrown.as_exception().and_then(|error| error.stack());
    let message = if thrown.is_object() && !thrown.is_error() {
        let json = ctx.json_stringify(thrown).ok().flatten();
        json.and_then(|json| json.to_string().ok())
    } else {
        thrown.get::<Coerced<String>>().ok().map(|text| text.0)
    };
    (message.unwrap_or_default(), stack.unwrap_or_default())
}
