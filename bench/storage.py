"""What the log costs: its growth, resuming a long session, and listing and searching many."""

import json
import os
import shutil
from collections.abc import Iterator
from statistics import median

from figures import LARGE_BUDGET, Figure, Sizes, Steps, echo_turn
from model import Call, Reply, Request
from rig import Rig, data_of, json_lines, require


def log_size(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    exported = []
    for steps in (sizes.short_steps, sizes.long_steps):
        echo_turn(rig, steps)
        export = rig.run("export", "last", "--json").stdout
        folder = rig.home / "runs" / json_lines(export)[0]["session"]
        exported.append(len(export.encode()))
        yield Figure(f"{steps:,} steps, exported", exported[-1] / 1000, "kB")
        yield Figure(f"{steps:,} steps, on disk", sum(p.lstat().st_blocks for p in folder.rglob("*")) * 0.512, "kB")
    yield Figure(f"growth for {sizes.long_steps // sizes.short_steps}x the steps", exported[1] / exported[0], "times")


def resume(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """Each process is killed as its last request arrives, so every resume is a recovery from a crash."""

    def kill(_: Request) -> Reply:
        rig.processes[-1].kill()
        rig.processes[-1].ends_within(5)
        return "Never read."

    def calls(step: int) -> list[Call]:
        return [Call("read_file", {"path": "lines.txt", "offset": step * 4 + n, "limit": 1}) for n in range(4)]

    # A step logs its request, its ledger, its reply, and three events for each of four calls.
    steps = Steps(sizes.events // 15 + 1, calls)
    (rig.workspace / "lines.txt").write_text("".join(f"line {n}\n" for n in range(steps.count * 4 + 10)))
    rig.model.play(lambda request: steps(request) if steps.taken < steps.count else kill(request))
    process = rig.start("run", "Read on.", "--max-steps", str(steps.count * 2), *LARGE_BUDGET)
    require(process.ends_within(600), "the run hung")
    with rig.model.lock:
        process.finish()
    events = rig.events()
    require(len(events) >= sizes.events, f"the session has only {len(events)} events")
    require(not any(result["isError"] for result in data_of(events, "tool/result")), "a read failed")
    times = []
    for _ in range(sizes.repeats):
        rig.model.play(kill)
        process = rig.start("resume", "last")
        require(process.ends_within(60), "`resume` hung")
        # The server holds its lock until it has seen the process end and has recorded the request.
        with rig.model.lock:
            done = process.finish()
            require(rig.model.exchanges, f"`resume` made no request: {done.stderr[-600:]}")
            times.append((rig.model.exchanges[0].arrived - done.started) * 1000)
    rig.model.play(lambda request: "Resumed." if request.texts("tool") else "The history is gone.")
    require(rig.run("resume", "last").stdout.strip() == "Resumed.", "the session did not carry on with its history")
    yield Figure(f"resume of {len(events):,} events to first request", median(times), "ms")


def fill_home(rig: Rig, runs: int) -> None:
    """Stores two real runs, and copies of the second that can be listed and searched."""
    rig.model.play(lambda _: "The parser splits each line at its commas, and keeps quoted ones. " * 30)
    rig.run("run", "Where is the zebrafinch?", "--mode", "qa")
    rig.run("run", "How does the parser work?", "--mode", "qa")
    common = json.loads(rig.run("sessions", "--json").stdout)[0]["id"]
    source = rig.home / "runs" / common
    text = (source / "text").read_text()
    for number in range(runs - 2):
        copy = source.with_name(f"{number:012x}")
        shutil.copytree(source, copy, copy_function=os.link, ignore=shutil.ignore_patterns("text", "sessions"))
        (copy / "text").write_text(text.replace(common, copy.name))


def many_runs(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    fill_home(rig, sizes.runs)
    listings = [rig.run("sessions", "--json") for _ in range(sizes.repeats)]
    require(all(len(json.loads(done.stdout)) == sizes.runs for done in listings), "`sessions` missed some runs")
    yield Figure(f"sessions, {sizes.runs:,} runs", median(done.cpu_seconds for done in listings) * 1000, "ms of CPU")
    for word, where in (("zebrafinch", "only the oldest"), ("parser", "every run")):
        searches = [rig.run("search", word, "--json") for _ in range(sizes.repeats)]
        hits = json.loads(searches[-1].stdout)
        require(hits and all(word in hit["snippet"] for hit in hits), f"`search {word}` found {hits[:3]}")
        times = [1000 * done.cpu_seconds for done in searches]
        yield Figure(f"search for a word in {where}", median(times), "ms of CPU")
        yield Figure("the slowest of those searches", max(times), "ms of CPU")
