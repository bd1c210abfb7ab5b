#!/usr/bin/env python3
"""Kills troupe with SIGKILL at random moments, resumes it, and checks that nothing was lost or done twice."""

import argparse
import itertools
import random
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import invariants
from model import Json
from rig import Failure, Process, Rig, executable, json_lines, open_rig, require
from scenarios import Readers, Scenario, Session, Writers

SCENARIOS: list[Callable[[Rig], Scenario]] = [Session, Writers, Session, Readers, Writers]
MOST_KILLS_A_CASE = 4
TIMEOUT = 60


class Case:
    """One run, from its first start through several kills to its end."""

    def __init__(self, rig: Rig, scenario: Scenario, dice: random.Random, kills: list[str]) -> None:
        self.rig, self.scenario, self.dice, self.kills = rig, scenario, dice, kills
        self.run: Json | None = None
        self.acknowledged: list[Json] = []
        rig.model.play(scenario.script)
        if dice.random() < 0.5:
            rig.commit_all()

    def start(self) -> Process:
        """A kill that came before the run existed leaves nothing to resume, so its command is given again."""
        return self.rig.start(*(["resume", self.run["id"], "--json"] if self.run else self.scenario.command))

    def wait_for_moment(self, process: Process) -> str:
        """Most moments follow the run's progress, so that they cover it on a fast build and a slow one alike."""
        model, roll, delay = self.rig.model, self.dice.random(), self.dice.uniform(0, 0.04)
        made = len(model.exchanges)
        target = made + self.dice.randint(1, max(1, self.scenario.requests - made))
        if roll < 0.25:
            moment = "spawn"
        elif roll < 0.5 and not self.run:
            moment = "the run's folder appeared"
            before = set(self.rig.home.glob("runs/*"))
            self.wait_until(process, lambda: set(self.rig.home.glob("runs/*")) > before)
            delay *= self.dice.choice([1, 3])
        else:
            moment = f"request {target}"
            self.wait_until(process, lambda: len(model.exchanges) >= target)
            delay *= self.dice.choice([0.1, 1, 3])
        process.ends_within(delay)
        return f"{'resume' if self.run else 'run'} {delay * 1000:.0f} ms after {moment}"

    @staticmethod
    def wait_until(process: Process, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not reached() and not process.ends_within(0.001):
            require(time.monotonic() < deadline, f"the run hung for {TIMEOUT} s")

    def inspect(self, stdout: str) -> list[Json]:
        """Checks what must hold whenever no process drives the run, and returns its events."""
        invariants.no_survivors(self.rig)
        self.run = invariants.only_run(self.rig)
        log = self.rig.events(self.run["id"]) if self.run else []
        if self.scenario.prints_events:
            self.acknowledged += json_lines(stdout)
        invariants.nothing_lost(self.acknowledged, log)
        invariants.no_holes(log)
        # What a reader has been shown must last too.
        self.acknowledged = list(log)
        return log

    def kill_once(self) -> bool:
        """False if the run ended before its moment came."""
        process = self.start()
        moment = self.wait_for_moment(process)
        process.kill()
        done = process.finish()
        killed = done.code == -signal.SIGKILL
        if killed:
            self.kills.append(moment)
        require(killed or done.code == 0, f"`{process.command[1]}` exited {done.code}: {done.stderr[-600:].strip()}")
        log = self.inspect(done.stdout)
        if killed:
            self.scenario.killed(log)
        return killed

    def finish(self) -> None:
        stdout = self.rig.succeed(self.start(), TIMEOUT).stdout
        log = self.inspect(stdout)
        if self.run is None or self.run["status"] != "done":
            raise Failure(f"the run is listed as {self.run}")
        root = [event for event in log if event["session"] == self.run["id"]]
        require(json_lines(self.rig.run("log", self.run["id"], "--json").stdout) == root, "`log` and `export` differ")
        invariants.calls_answered_once(log)
        self.scenario.verify(stdout, log)


def run_case(binary: Path, seed: int, number: int, most: int) -> tuple[bool, int]:
    """Returns whether the case passed, and how many kills it made."""
    dice, make = random.Random(f"{seed}/{number}"), SCENARIOS[number % len(SCENARIOS)]
    wanted, fault = min(most, dice.randint(1, MOST_KILLS_A_CASE)), None
    kills: list[str] = []
    try:
        with open_rig(binary) as rig:
            case = Case(rig, make(rig), dice, kills)
            while len(kills) < wanted and case.kill_once():
                pass
            case.finish()
    except Failure as failure:
        fault = failure
    print(f"{'FAIL' if fault else 'ok  '} {number} {make.__name__}: killed {'; '.join(kills) or 'never'}", flush=True)
    if fault:
        print(f"     {fault}\n     Try it again with --seed {seed} --case {number}; timing may differ.", flush=True)
    return fault is None, len(kills)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    parser.add_argument("--kills", type=int, default=20, help="how many kills to make in all (default: 20)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--case", type=int, help="run only the case with this number")
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    print(f"seed {options.seed}", flush=True)
    passed = failed = kills = 0
    for number in itertools.count() if options.case is None else [options.case]:
        ok, made = run_case(options.binary, options.seed, number, options.kills - kills)
        passed, failed, kills = passed + ok, failed + (not ok), kills + made
        # A binary that cannot run at all would never be killed.
        if kills >= options.kills or failed >= options.kills:
            break
    print(f"{kills} kills\n{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
