"""What handing tasks to workers costs and gains. Everything runs on this one machine."""

import json
import time
from collections.abc import Iterator, Sequence
from statistics import median

from cluster import Cluster
from figures import LARGE_BUDGET, Figure, Sizes
from model import Reply, Request, shell
from repository import fill, source_file
from rig import Rig, require
from writers import MEMBER, Team

SLOTS = 2
MANY_WORKERS = 8


def overhead(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """A further task's cost is the difference between a chain of tasks and one task, here and on a worker."""
    fill(rig, sizes.files)
    cluster = Cluster(rig)
    cluster.ready_worker("one", SLOTS)
    remote = ["--remote", *cluster.settings()]

    def seconds(tasks: int, settings: Sequence[str]) -> float:
        return median(Team(rig, tasks, 1).run(settings).seconds for _ in range(sizes.team_repeats))

    yield Figure(f"first remote task, {sizes.files:,} files, all cold", Team(rig, 1, 1).run(remote).seconds, "s")
    later = {}
    for place, settings in (("here", []), ("on a warm worker", remote)):
        one = seconds(1, settings)
        later[place] = (seconds(1 + sizes.later_tasks, settings) - one) / sizes.later_tasks
        yield Figure(f"a team of one task {place}", one, "s")
        yield Figure(f"each further task {place}", later[place], "s")
    Team(rig, 1, 1).run(remote)
    with (rig.workspace / source_file(sizes.files // 2)).open("a") as file:
        file.write("One more line.\n")
    began = time.time()
    Team(rig, 1, 1).run(remote)
    stored = [path.stat() for path in cluster.folder.rglob("*") if path.is_file()]
    written = sum(each.st_size for each in stored if each.st_mtime > began - 0.01)
    yield Figure("stored for a task after two one-line changes", written / 1000, "kB")


def scaling(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    def wait_once(request: Request) -> Reply:
        return "Waited." if request.texts("tool") else [shell(f"sleep {sizes.wait_seconds}")]

    def seconds() -> float:
        rig.model.play(wait_once)
        done = rig.run("team", "run", file, "--remote", "--json", *cluster.settings(), *LARGE_BUDGET)
        statuses = [task["status"] for task in json.loads(done.stdout)["tasks"]]
        require(statuses == ["succeeded"] * len(tasks), f"the tasks ended as {set(statuses)}")
        return done.seconds

    cluster = Cluster(rig)
    tasks = [{"id": f"t{n}", "member": "coder", "prompt": "Wait."} for n in range(sizes.remote_tasks)]
    file = rig.team_file(f'goal = "Wait."\nmax_parallel = {len(tasks)}\n{MEMBER}', tasks)
    cluster.ready_worker("worker-0", SLOTS)
    alone = seconds()
    for n in range(1, MANY_WORKERS):
        cluster.ready_worker(f"worker-{n}", SLOTS)
    together = seconds()
    yield Figure(f"{len(tasks)} waits of {sizes.wait_seconds} s, 1 worker of {SLOTS} slots", alone, "s")
    yield Figure(f"the same, {MANY_WORKERS} workers", together, "s")
    yield Figure("sooner by", alone / together, "times")
