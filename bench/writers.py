"""What writing teams cost, measured from outside: a task in a large repository, and many tasks at once."""

import itertools
import json
import re
import resource
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from figures import LARGE_BUDGET, Figure, Sizes, Steps
from model import Reply, Request, shell
from repository import fill, source_file
from rig import Finished, Process, Rig, data_of, open_rig, require

COPIES: dict[str, list[str]] = {"overlays": [], "real copies": ["-c", "sandbox.overlays=false"]}
MEMBER = '[members.coder]\nmode = "coding"\n'
CHECK = f"test -s {source_file(0)}"
OPEN_FILES = 1024
SERIALS = itertools.count()


def add_line(request: Request) -> Reply:
    if request.texts("tool"):
        return "Added."
    ((line, file),) = re.findall(r"Add (line-\d+) to (\S+\.txt)", "\n".join(request.texts("user")))
    return [shell(f"echo {line} >> {file}")]


class Team:
    """Tasks that each add a line to a file of their own."""

    def __init__(self, rig: Rig, tasks: int, at_once: int, check: str | None = None) -> None:
        self.rig = rig
        self.lines = {source_file(n): f"line-{next(SERIALS)}" for n in range(tasks)}
        head = f'goal = "Add lines."\nmax_parallel = {at_once}\n'
        if check:
            head += f'check = "{check}"\n'
        tables = [
            {"id": line, "member": "coder", "prompt": f"Add {line} to {file}"} for file, line in self.lines.items()
        ]
        self.file = rig.team_file(head + MEMBER, tables)
        self.expected = {file: f"{(rig.workspace / file).read_text()}{line}\n" for file, line in self.lines.items()}
        rig.model.play(add_line)

    def start(self, settings: Sequence[str]) -> Process:
        return self.rig.start("team", "run", self.file, "--json", *LARGE_BUDGET, *settings)

    def finish(self, process: Process) -> Finished:
        done = self.rig.succeed(process)
        statuses = [task["status"] for task in json.loads(done.stdout)["tasks"]]
        require(statuses == ["succeeded"] * len(self.lines), f"the tasks ended as {set(statuses)}")
        wrong = [file for file, text in self.expected.items() if (self.rig.workspace / file).read_text() != text]
        require(not wrong, f"the line did not land exactly once in {len(wrong)} files, such as {wrong[:3]}")
        return done

    def run(self, settings: Sequence[str]) -> Finished:
        return self.finish(self.start(settings))


def copies_here(binary: Path) -> dict[str, list[str]]:
    """Where no overlay can be mounted troupe makes real copies, whose figures must not pass for an overlay's."""
    with open_rig(binary) as rig:
        rig.model.play(Steps(1, lambda _: [shell("stat -f -c %T .")]))
        task = {"id": "look", "member": "coder", "prompt": "Name the file system."}
        rig.run("team", "run", rig.team_file(f'goal = "Look around."\n{MEMBER}', [task]))
        mounted = any("overlay" in result["text"] for result in data_of(rig.events(), "tool/result"))
    return {kind: settings for kind, settings in COPIES.items() if mounted or kind != "overlays"}


def by_hand_ms(rig: Rig, file: str) -> float:
    """What git takes to make a task's change in a worktree and bring it back. Tidying up is not counted."""
    line = f"line-{next(SERIALS)}"
    tree = rig.folder / line
    started = time.perf_counter()
    rig.git("worktree", "add", "-q", "-b", line, str(tree))
    with (tree / file).open("a") as opened:
        opened.write(f"{line}\n")
    rig.git("-C", str(tree), "commit", "-q", "-m", "Add a line", file)
    rig.git("merge", "-q", line)
    seconds = time.perf_counter() - started
    require((rig.workspace / file).read_text().endswith(f"{line}\n"), "git's change did not land")
    rig.git("worktree", "remove", "--force", str(tree))
    return seconds * 1000


def task_cost(rig: Rig, sizes: Sizes, copies: dict[str, list[str]]) -> Iterator[Figure]:
    fill(rig, sizes.files)
    # No task touches the last file, and git merges only into one that is clean.
    git = median(by_hand_ms(rig, source_file(sizes.files - 1)) for _ in range(sizes.team_repeats))
    yield Figure(f"git worktree, commit and merge, {sizes.files:,} files", git, "ms")
    for kind, settings in copies.items():
        rig.new_home()
        cold = Team(rig, 1, 1).run(settings).seconds * 1000
        firsts = []
        laters = []
        for _ in range(sizes.team_repeats):
            one = Team(rig, 1, 1).run(settings).seconds * 1000
            more = Team(rig, 1 + sizes.later_tasks, 1).run(settings).seconds * 1000
            firsts.append(one)
            laters.append((more - one) / sizes.later_tasks)
        yield Figure(f"{kind}: a team of one task, new home", cold, "ms")
        yield Figure(f"{kind}: a team of one task, warm", median(firsts), "ms")
        yield Figure(f"{kind}: a task after the first", median(laters), "ms")
        yield Figure(f"{kind}: a task after the first, against git", median(laters) / git, "times")


def peak_disk_mb(folder: Path, stop: threading.Event) -> float:
    peak = 0
    while True:
        last = stop.wait(0.05)
        # du complains of files that vanish under it, and still gives the total.
        total = subprocess.run(["du", "-skx", folder], capture_output=True, check=False).stdout.split()
        peak = max(peak, int(total[0]) if total else 0)
        if last:
            return peak * 1024 / 1e6


def load(rig: Rig, tasks: int, at_once: int, settings: Sequence[str]) -> list[Figure]:
    rig.new_home()
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        disk = pool.submit(peak_disk_mb, rig.home, stop)
        try:
            done = Team(rig, tasks, at_once, CHECK).run(settings)
        finally:
            stop.set()
    return [
        Figure("CPU a landing", done.cpu_seconds * 1000 / tasks, "ms"),
        Figure("peak RSS", done.peak_mb, "MB"),
        Figure("peak disk", disk.result(), "MB"),
    ]


def width_cost(rig: Rig, sizes: Sizes, copies: dict[str, list[str]]) -> Iterator[Figure]:
    for kind, settings in copies.items():
        narrow = load(rig, sizes.landings, sizes.few_writers, settings)
        wide = load(rig, sizes.landings, sizes.many_writers, settings)
        for few, many in zip(narrow, wide, strict=True):
            label = f"{kind}: {few.label}"
            yield Figure(f"{label}, {sizes.few_writers} at once", few.value, few.unit)
            yield Figure(f"{label}, {sizes.many_writers} at once", many.value, many.unit)
            yield Figure(f"{label}, {sizes.many_writers} against {sizes.few_writers}", many.value / few.value, "times")


def all_at_once(rig: Rig, count: int) -> Iterator[Figure]:
    rig.new_home()
    team = Team(rig, count, count, CHECK)
    # Waiting on the model's own lock lets the other requests in.
    arrival = threading.Condition(rig.model.lock)
    written = 0
    together = True

    def answer_together(request: Request) -> Reply:
        """No member ends until all have written, or the early ones would be gone before the last began."""
        nonlocal written, together
        if request.texts("tool"):
            written += 1
            if not arrival.wait_for(lambda: written >= count or not together, timeout=120):
                together = False
            arrival.notify_all()
        return add_line(request)

    rig.model.play(answer_together)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The child inherits the limit.
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, limits[1]))
    try:
        process = team.start(["-c", f"pool.requests={count}"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    done = team.finish(process)
    require(together, f"the {count} writers were never all at work together")
    yield Figure(f"{count} at once under {OPEN_FILES:,} open files, time", done.seconds, "s")
    yield Figure(f"{count} at once under {OPEN_FILES:,} open files, peak RSS", done.peak_mb, "MB")


def small_task(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """What one more task costs, with its shell command and its landing."""
    fill(rig, 100)
    Team(rig, 1, 1).run([])
    for label, check in (("no check", None), ("a check", CHECK)):
        costs = []
        for _ in range(sizes.team_repeats):
            one = Team(rig, 1, 4, check).run([]).cpu_seconds
            more = Team(rig, 1 + sizes.batch * 3, 4, check).run([]).cpu_seconds
            costs.append(1000 * (more - one) / (sizes.batch * 3))
        yield Figure(f"CPU for a task in 100 files, with {label}", median(costs), "ms")


def writers(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    copies = copies_here(rig.binary)
    yield from task_cost(rig, sizes, copies)
    with open_rig(rig.binary) as modest:
        fill(modest, sizes.modest_files)
        yield from width_cost(modest, sizes, copies)
        yield from all_at_once(modest, sizes.most_writers)
