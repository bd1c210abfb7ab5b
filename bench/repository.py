"""What a large repository costs: checkpoints, timed by troupe's own tracing spans."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from figures import Figure, Sizes, Steps, verify_results
from model import Call, shell
from rig import Rig, data_of, require

MS = {"ns": 1e-6, "µs": 1e-3, "ms": 1.0, "s": 1000.0}
EDITED = "src/0/0.txt"


def spans_ms(stderr: str, name: str) -> list[float]:
    """How long each span called `name` was open."""
    duration = r"([\d.]+)(ns|µs|ms|s)"
    closed = rf"\b{name}(?:\{{[^}}]*\}})?: (?:\S+: )?close time\.busy={duration} time\.idle={duration}"
    found = re.findall(closed, stderr)
    require(found, f"troupe logged no `{name}` span")
    return [float(busy) * MS[unit] + float(idle) * MS[idle_unit] for busy, unit, idle, idle_unit in found]


def source_file(number: int) -> str:
    return f"src/{number // 100}/{number % 100}.txt"


def fill(rig: Rig, files: int) -> float:
    """Commits `files` files, a hundred to a folder, and then edits one. Gives the seconds of `git add -A`."""
    for n in range(files):
        path = rig.workspace / source_file(n)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"This is file {n}.\n" * 20)
    # Neither git nor troupe trusts the timestamp of a file that has only just been written.
    time.sleep(3)
    # Or whoever syncs first would wait for all of these to reach the disk.
    os.sync()
    rig.git("init", "-q")
    started = time.perf_counter()
    rig.git("add", "-A")
    seconds = time.perf_counter() - started
    rig.commit_all()
    os.sync()
    (rig.workspace / EDITED).write_text("uncommitted\n")
    return seconds


def checkpoint(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    git_add = fill(rig, sizes.files)
    rig.env["TROUPE_LOG"] = "troupe_actors=info"

    def turn(number: int) -> list[float]:
        rig.model.play(Steps(1, lambda _: [shell(f"echo turn-{number} >> {EDITED}")]))
        done = rig.run("run", "Add a line.")
        require(f"+turn-{number}" in rig.run("diff", "last").stdout, "the snapshots missed the turn's change")
        after = data_of(rig.events(), "agent/git-checkpoint")[-1]
        require(f"+turn-{number}" in after.get("diff", ""), f"the checkpoint missed the turn's change: {after}")
        return spans_ms(done.stderr, "checkpoint")

    def git() -> float:
        started = time.perf_counter()
        status, diff = rig.git("status", "-sb"), rig.git("diff", "HEAD")
        require(EDITED in status and EDITED in diff, "git missed the change")
        return (time.perf_counter() - started) * 1000

    cold, _ = turn(0)[0], git()
    rounds = [(turn(number), git()) for number in range(1, sizes.repeats + 1)]
    ours, gits = median(ms for spans, _ in rounds for ms in spans), median(ms for _, ms in rounds)
    yield Figure(f"first checkpoint and snapshot, {sizes.files:,} files", cold, "ms")
    yield Figure("the first git add -A", 1000 * git_add, "ms")
    yield Figure("warm checkpoint and snapshot", ours, "ms")
    yield Figure("git status plus git diff HEAD", gits, "ms")
    yield Figure("warm checkpoint against git", ours / gits, "times")


def grep(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """From the model's call to its next request, in a new process, beside a whole run of ripgrep."""
    fill(rig, sizes.files)

    def ours(patterns: list[str], expected: list[str]) -> list[float]:
        """The first search shares the cores with the turn's checkpoint and the search for secrets."""
        rig.model.play(Steps(2, lambda n: [Call("grep", {"pattern": patterns[n - 1]})]))
        rig.run("run", "Find it.", "--mode", "research")
        verify_results(rig, expected)
        return [1000 * (told.arrived - asked.answered) for asked, told in pairwise(rig.model.exchanges)]

    def ripgrep(pattern: str) -> float:
        started = time.perf_counter()
        subprocess.run(["rg", pattern, "."], cwd=rig.workspace, capture_output=True, check=False)
        return 1000 * (time.perf_counter() - started)

    last = (sizes.files - 1, sizes.files - 2)
    for label, patterns, expected in (
        ("one file", [rf"file {n}\." for n in last], [source_file(n) for n in last]),
        ("none", ["zebra", "okapi"], ["Nothing"] * 2),
    ):
        rounds = [(*ours(patterns, expected), ripgrep(patterns[0])) for _ in range(sizes.repeats)]
        first, second, theirs = map(median, zip(*rounds, strict=True))
        yield Figure(f"first grep that matches {label} of {sizes.files:,}", first, "ms")
        yield Figure("the second", second, "ms")
        yield Figure("ripgrep", theirs, "ms")
