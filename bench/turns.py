"""What one turn costs: its start, its steps, parallel calls, a flood of output and a long task."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from figures import LARGE_BUDGET, Figure, Sizes, Steps, echo_turn, verify_results
from model import BYTES_A_TOKEN, Call, shell
from rig import Rig, require


def gaps_ms(rig: Rig) -> list[float]:
    """From each reply to the next request: all of it is troupe's time or a tool's, and none the model's."""
    return [(later.arrived - earlier.answered) * 1000 for earlier, later in pairwise(rig.model.exchanges)]


def start(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    rig.commit_all()
    times = []
    for _ in range(sizes.repeats + 1):
        rig.model.play(lambda _: "Hello.")
        done = rig.run("run", "Say hello.", "--mode", "coding")
        require(done.stdout.strip() == "Hello.", f"the answer was {done.stdout!r}")
        times.append((rig.model.exchanges[0].arrived - done.started) * 1000)
    yield Figure("spawn to first request, new home", times[0], "ms")
    yield Figure("spawn to first request, median", median(times[1:]), "ms")
    yield Figure("first request in coding mode", rig.model.exchanges[0].size, "bytes")


def step(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    rig.commit_all()
    done = echo_turn(rig, sizes.short_steps)
    yield Figure(f"median of {sizes.short_steps:,} steps with one echo each", median(gaps_ms(rig)), "ms")
    yield Figure(f"CPU for {sizes.short_steps:,} steps", done.cpu_seconds, "s")
    yield Figure(f"peak RSS over {sizes.short_steps:,} steps", done.peak_mb, "MB")
    echo_turn(rig, sizes.long_steps)
    gaps = gaps_ms(rig)
    early, late = median(gaps[4:15]), median(gaps[-11:])
    yield Figure("step 10 (median of the nearest 11)", early, "ms")
    yield Figure(f"step {sizes.long_steps:,} (median of the last 11)", late, "ms")
    yield Figure(f"step {sizes.long_steps:,} against step 10", late / early, "times")


def parallel(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    times = []
    for _ in range(sizes.repeats):
        rig.model.play(Steps(1, lambda _: [shell(f"sleep 0.5 && echo slept-{n}", read_only=True) for n in range(10)]))
        rig.run("run", "Sleep ten times.")
        verify_results(rig, [f"slept-{n}" for n in range(10)])
        times += gaps_ms(rig)
    yield Figure("ten read-only calls of 0.5 s", median(times), "ms")


def flood(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    command = f"yes 'one more line of a very long build log' | head -c {sizes.output_bytes} && echo all-printed"
    rig.model.play(Steps(1, lambda _: [shell(command)]))
    done = rig.run("run", "Print a lot.")
    verify_results(rig, ["all-printed"])
    yield Figure(f"peak RSS while a command prints {sizes.output_bytes // 10**6:,} MB", done.peak_mb, "MB")
    yield Figure("time for that command", gaps_ms(rig)[0], "ms")


def long_task(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    steps, window = sizes.long_steps, 32_000
    resident: dict[int, float] = {}

    def calls(step: int) -> list[Call]:
        resident[step] = rig.processes[-1].memory_mb("VmRSS")
        return [shell(f"seq -f 'line %g of the output of step {step}' 80")]

    rig.model.play(Steps(steps, calls))
    done = rig.run("run", "Go on.", "--max-steps", str(steps), "-c", f"model.context_window={window}", *LARGE_BUDGET)
    verify_results(rig, [f"line 80 of the output of step {step}" for step in range(1, steps + 1)])
    exchanges = rig.model.exchanges
    largest = max(exchange.size for exchange in exchanges) // BYTES_A_TOKEN
    require(largest <= window, f"a request of {largest} tokens overran the window")
    require(any(b.size < a.size for a, b in pairwise(exchanges)), "the context was never compacted")
    yield Figure(f"{steps:,} steps on a 32k window", done.seconds, "s")
    yield Figure("largest request", largest, "tokens")
    yield Figure(f"RSS at step {steps // 5:,}", resident[steps // 5], "MB")
    yield Figure(f"RSS at step {steps:,}", resident[steps], "MB")
