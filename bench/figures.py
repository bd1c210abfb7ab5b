"""What the benchmarks share: their sizes, their results and a script of numbered steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from model import Call, Reply, Request, shell
from rig import Finished, Rig, data_of, require


@dataclass(frozen=True)
class Sizes:
    repeats: int = 9
    short_steps: int = 100
    long_steps: int = 1000
    output_bytes: int = 10**9
    events: int = 10_000
    runs: int = 20_000
    files: int = 50_000
    few_agents: int = 1000
    many_agents: int = 10_000
    filtered_files: int = 200
    chunks: int = 100_000
    team_repeats: int = 3
    later_tasks: int = 10
    modest_files: int = 3000
    landings: int = 96
    few_writers: int = 4
    many_writers: int = 48
    most_writers: int = 200
    batch: int = 16
    check_seconds: float = 3
    remote_tasks: int = 64
    wait_seconds: float = 5


SMALL = Sizes(
    repeats=2,
    short_steps=20,
    long_steps=60,
    output_bytes=10**7,
    events=300,
    runs=10,
    files=300,
    few_agents=10,
    many_agents=100,
    filtered_files=10,
    chunks=200,
    team_repeats=1,
    later_tasks=3,
    modest_files=30,
    landings=8,
    few_writers=2,
    many_writers=8,
    most_writers=12,
    batch=2,
    check_seconds=0.05,
    remote_tasks=8,
    wait_seconds=0.2,
)


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str


Benchmark = Callable[[Rig, Sizes], Iterator[Figure]]

# Enough that neither ends a benchmark early, nor compacts one that is not about compaction.
LARGE_BUDGET = ("-c", "budget.tokens=100000000000")
LARGE_WINDOW = ("-c", "model.context_window=1000000")


class Steps:
    """A script that asks for `calls(n)` at each of `count` steps, and then answers."""

    def __init__(self, count: int, calls: Callable[[int], Sequence[Call]]) -> None:
        self.count, self.calls, self.taken = count, calls, 0

    def __call__(self, request: Request) -> Reply:
        self.taken += 1
        return self.calls(self.taken) if self.taken <= self.count else "Done."


def verify_results(rig: Rig, expected: Sequence[str]) -> None:
    """The last run's calls all succeeded, and each result holds its piece of `expected`."""
    events = rig.events()
    calls = data_of(events, "tool/call")
    results = {result["callId"]: result for result in data_of(events, "tool/result")}
    require(len(calls) == len(results) == len(expected), f"{len(results)} calls were answered, not {len(expected)}")
    for call, text in zip(calls, expected, strict=True):
        result = results[call["callId"]]
        require(not result["isError"] and text in result["text"], f"a result lacks {text!r}: {str(result)[:300]}")


def echo_turn(rig: Rig, steps: int) -> Finished:
    """Runs a turn with one `echo` a step."""
    rig.model.play(Steps(steps, lambda step: [shell(f"echo step-{step}.")]))
    done = rig.run("run", "Count.", "--max-steps", str(steps), *LARGE_BUDGET, *LARGE_WINDOW)
    verify_results(rig, [f"step-{step}." for step in range(1, steps + 1)])
    return done
