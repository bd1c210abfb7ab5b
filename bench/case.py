"""Takes one run from its first start, through kills at random moments, to its end."""

import random
import signal
import time
from collections.abc import Callable, Sequence

import invariants
from model import Json
from rig import Failure, Finished, Process, Rig, json_lines, require
from scenarios import Scenario

TIMEOUT = 60


class Case:
    """A run that has its home and workspace to itself."""

    def __init__(
        self, rig: Rig, scenario: Scenario, dice: random.Random, kills: list[str], settings: Sequence[str] = ()
    ) -> None:
        self.rig = rig
        self.scenario = scenario
        self.dice = dice
        self.kills = kills
        self.settings = settings
        self.run: Json | None = None
        self.acknowledged: list[Json] = []

    def play(self, wanted: int) -> list[Json]:
        """Kills the run `wanted` times, unless it ends first. Returns its whole log."""
        while wanted:
            process = self.start()
            moment = self.wait_for_moment(process)
            process.kill()
            done = process.finish()
            if done.code == -signal.SIGKILL:
                wanted -= 1
                self.kills.append(moment)
                self.scenario.killed(self.inspect(done.stdout))
            elif not self.may_go_on(done):
                self.rig.require_success(process, done)
                self.inspect(done.stdout)
                break
        return self.finish()

    def start(self) -> Process:
        """A kill that came before the run existed leaves nothing to resume, so its command is given again."""
        command = ["resume", self.run["id"], "--json"] if self.run else self.scenario.command
        return self.rig.start(*command, *self.settings)

    def wait_for_moment(self, process: Process) -> str:
        """Most moments follow the run's progress, so that they cover it on a fast build and a slow one alike."""
        roll = self.dice.random()
        delay = self.dice.uniform(0, 0.04)
        if roll < 0.25:
            moment = "spawn"
        elif roll < 0.5 and not self.run:
            moment = "the run's folder appeared"
            before = set(self.rig.home.glob("runs/*"))
            self.wait_until(process, lambda: set(self.rig.home.glob("runs/*")) > before)
            delay *= self.dice.choice([1, 3])
        else:
            moment = f"request {self.wait_for_request(process)}"
            delay *= self.dice.choice([0.1, 1, 3])
        process.ends_within(delay)
        return f"{'resume' if self.run else 'run'} {delay * 1000:.0f} ms after {moment}"

    def wait_for_request(self, process: Process) -> int:
        """Waits for one of the requests that are still to come, and returns its number."""
        made = len(self.rig.model.exchanges)
        target = made + self.dice.randint(1, max(1, self.scenario.requests - made))
        self.wait_until(process, lambda: len(self.rig.model.exchanges) >= target)
        return target

    @staticmethod
    def wait_until(process: Process, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not reached() and not process.ends_within(0.001):
            require(time.monotonic() < deadline, f"the run hung for {TIMEOUT} s")

    def may_go_on(self, done: Finished) -> bool:
        """Whether the process stopped for a good reason, and should be resumed."""
        return False

    def dead_run(self) -> Json | None:
        """The run as it is listed, if it was made. Nothing that it started may be left."""
        invariants.no_survivors(self.rig.folder)
        return invariants.only_run(invariants.sound_runs(self.rig))

    def inspect(self, stdout: str) -> list[Json]:
        """Checks what must hold whenever no process drives the run, and returns its events."""
        self.run = self.dead_run()
        log = self.rig.events(self.run["id"]) if self.run else []
        if self.scenario.prints_events:
            self.acknowledged += json_lines(stdout)
        invariants.nothing_lost(self.acknowledged, log)
        invariants.no_holes(log)
        # What a reader has been shown must last too.
        self.acknowledged = list(log)
        return log

    def finish(self) -> list[Json]:
        process = self.start()
        while self.may_go_on(done := process.finish(TIMEOUT)):
            process = self.start()
        self.rig.require_success(process, done)
        log = self.inspect(done.stdout)
        if self.run is None or self.run["status"] != "done":
            raise Failure(f"the run is listed as {self.run}")
        root = [event for event in log if event["session"] == self.run["id"]]
        require(json_lines(self.rig.run("log", self.run["id"], "--json").stdout) == root, "`log` and `export` differ")
        invariants.calls_answered_once(log)
        self.scenario.verify(done.stdout, log)
        return log


def play_alone(make: Callable[[Rig], Scenario], rig: Rig, dice: random.Random, wanted: int, kills: list[str]) -> None:
    scenario = make(rig)
    rig.model.play(scenario.script)
    if dice.random() < 0.5:
        rig.commit_all()
    Case(rig, scenario, dice, kills).play(wanted)
