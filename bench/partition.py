#!/usr/bin/env python3
"""Runs a remote team while workers, the coordinator and Temporal are killed and links are cut, and checks that every
task lands once.

It moves into a network namespace of its own, so nothing outside is reached. Each of three workers gets another,
joined to the first by a link that can be cut. Needs `ip`, `unshare`, `nsenter`, `temporal` and `weed`.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import invariants
from cluster import Cluster, wait_until
from model import Reply, Request, shell
from rig import Failure, Process, Rig, executable, open_rig, require

HOST = "10.77.0.1"
WORKERS = 3
STEPS = 3
HEARTBEAT_TIMEOUT = 3
MAX_RESUMES = 20
# Long enough for Temporal to give a cut-off worker's jobs to another.
CUT_SECONDS = (1, 3 * HEARTBEAT_TIMEOUT)
FAULTS = ["worker", "link", "coordinator", "server"]


def ip(words: str, launcher: tuple[str, ...] = ()) -> None:
    subprocess.run([*launcher, "ip", *words.split()], check=True)


def script(request: Request) -> Reply:
    """Decides from the history alone. A step whose outcome is not in it has left no trace, so it is taken again."""
    (task,) = re.findall(r"Count for (t\d+)\.", "\n".join(request.texts("user")))
    step = 1 + sum("counted" in result for result in request.texts("tool"))
    if step > STEPS:
        return f"result:{task}"
    return [shell(f"echo {step} >> {task}.txt; sleep 1; echo counted {step}")]


class Machine:
    """A worker in a network namespace that outlives it."""

    def __init__(self, cluster: Cluster, number: int) -> None:
        self.cluster = cluster
        self.name = f"worker{number}"
        holder = cluster.rig.spawn("namespace", ["unshare", "-n", "sleep", "infinity"], Path("/"), {}).child.pid
        own = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(f"/proc/{holder}/ns/net") != own, "a namespace")
        self.launcher = ("nsenter", f"--net=/proc/{holder}/ns/net")
        ip(f"link add {self.name} type veth peer name eth0 netns {holder}")
        ip(f"link set {self.name} master hub up")
        for words in ("link set lo up", f"address add 10.77.0.{10 + number}/24 dev eth0", "link set eth0 up"):
            ip(words, self.launcher)
        self.mend_at: float | None = None
        self.worker = self.start()

    def start(self) -> Process:
        return self.cluster.start_worker(self.name, 2, self.launcher)

    def cut(self, seconds: float) -> None:
        ip(f"link set {self.name} down")
        self.mend_at = time.monotonic() + seconds

    def tend(self) -> None:
        """Mends the link when that is due, and starts a worker that has ended, as a service manager would."""
        if self.mend_at is not None and time.monotonic() > self.mend_at:
            ip(f"link set {self.name} up")
            self.mend_at = None
        if self.worker.ends_within(0):
            require("panicked" not in self.worker.finish().stderr, f"{self.name} panicked")
            self.worker = self.start()


class Soak:
    def __init__(self, rig: Rig, dice: random.Random, tasks: int) -> None:
        self.rig = rig
        self.dice = dice
        self.names = [f"t{n}" for n in range(tasks)]
        rig.model.play(script)
        self.cluster = Cluster(rig, HOST)
        self.cluster.start_s3()
        self.machines = [Machine(self.cluster, number) for number in range(WORKERS)]
        tables = [
            {"id": name, "member": "coder", "prompt": f"Count for {name}.", "check": f"grep -q {STEPS} {name}.txt"}
            for name in self.names
        ]
        self.file = rig.team_file('goal = "Count."\nmax_parallel = 4\n[members.coder]\nmode = "coding"\n', tables)
        self.stops = 0
        self.coordinator = self.start_coordinator()

    def start_coordinator(self) -> Process:
        if invariants.sound_runs(self.rig):
            return self.rig.start("resume", "last", "--json")
        timeout = ["-c", f"workers.heartbeat_timeout_s={HEARTBEAT_TIMEOUT}"]
        return self.rig.start("team", "run", self.file, "--remote", "--json", *self.cluster.settings(), *timeout)

    def run_for(self, seconds: float) -> str | None:
        """Gives the team's report, if it ends meanwhile."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for machine in self.machines:
                machine.tend()
            if self.coordinator.ends_within(0.1):
                done = self.coordinator.finish()
                if done.code == 0:
                    return done.stdout
                # A worker that cannot reach its model pauses its task, and no team starts while Temporal is away.
                time.sleep(1)
                self.stops += 1
                require(
                    self.stops <= MAX_RESUMES and "cannot reach" in done.stderr, f"it stopped: {done.stderr[-600:]}"
                )
                self.coordinator = self.start_coordinator()
        return None

    def strike(self, fault: str) -> None:
        machine = self.dice.choice(self.machines)
        if fault == "worker":
            machine.worker.kill()
        elif fault == "link":
            machine.cut(self.dice.uniform(*CUT_SECONDS))
        elif fault == "coordinator":
            self.coordinator.kill()
            self.coordinator.finish()
            time.sleep(self.dice.uniform(0, 2))
            self.coordinator = self.start_coordinator()
        else:
            self.cluster.temporal.kill()
            self.cluster.temporal.finish()
            self.cluster.temporal = self.cluster.start_temporal()

    def play(self, wanted: int) -> int:
        """Gives how many faults came before the team's end."""
        faults = [FAULTS[n % len(FAULTS)] for n in range(wanted)]
        self.dice.shuffle(faults)
        made = 0
        report = None
        for fault in faults:
            if report := self.run_for(self.dice.uniform(0.5, 3)):
                break
            self.strike(fault)
            made += 1
            print(f"struck a {fault}", flush=True)
        report = report or self.run_for(120 + 5 * len(self.names))
        if report is None:
            raise Failure("the team hung")
        self.verify(report)
        return made

    def verify(self, report: str) -> None:
        log = self.rig.events()
        invariants.no_holes(log)
        invariants.calls_answered_once(log)
        invariants.tasks_succeeded_once(self.names, json.loads(report), log)
        expected = "".join(f"{step}\n" for step in range(1, STEPS + 1))
        landed = {path.name: path.read_text() for path in self.rig.workspace.iterdir()}
        require(landed == {f"{name}.txt": expected for name in self.names}, f"the files are {landed}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    parser.add_argument("--faults", type=int, default=8, help="how many kills and cuts to make (default: 8)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"])
    for words in ("link set lo up", "link add hub type bridge", f"address add {HOST}/24 dev hub", "link set hub up"):
        ip(words)
    print(f"seed {options.seed}", flush=True)
    try:
        with open_rig(options.binary, HOST) as rig:
            made = Soak(rig, random.Random(options.seed), tasks=2 * options.faults).play(options.faults)
    except Failure as failure:
        print(f"FAIL {failure}\n0 passed, 1 failed")
        return 1
    print(f"{made} faults, and {2 * options.faults} tasks landed once\n1 passed, 0 failed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
