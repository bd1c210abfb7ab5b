#!/usr/bin/env python3
"""Kills troupe with SIGKILL at random moments, resumes it, and checks that nothing was lost or done twice."""

import argparse
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rivals
from case import play_alone
from rig import Failure, Rig, executable, open_rig
from scenarios import Readers, Session, Workflow, Writers


@dataclass(frozen=True)
class Entry:
    # Makes up to so many kills, and notes each in the list.
    play: Callable[[Rig, random.Random, int, list[str]], None]
    fewest_kills: int = 1
    most_kills: int = 4


SCENARIOS = {
    "session": Entry(partial(play_alone, Session)),
    "readers": Entry(partial(play_alone, Readers)),
    "writers": Entry(partial(play_alone, Writers)),
    "script": Entry(partial(play_alone, Workflow)),
    "rivals": Entry(rivals.play, fewest_kills=4, most_kills=14),
}
# A short soak has only the first few cases, and should still meet the hardest.
ROTATION = ["session", "script", "writers", "rivals", "session", "readers", "script", "writers"]


@dataclass(frozen=True)
class Outcome:
    passed: bool
    kills: int
    report: str


def run_case(binary: Path, name: str, seed: int, number: int, wanted: int) -> Outcome:
    kills: list[str] = []
    fault = ""
    try:
        with open_rig(binary) as rig:
            SCENARIOS[name].play(rig, random.Random(f"{seed}/{number}"), wanted, kills)
    except Failure as failure:
        again = f"--scenario {name} --seed {seed} --case {number}"
        fault = f"\n     {failure}\n     Try it again with {again}; timing may differ."
    report = f"{'FAIL' if fault else 'ok  '} {number} {name}: killed {'; '.join(kills) or 'never'}{fault}"
    return Outcome(not fault, len(kills), report)


def run_cases(options: argparse.Namespace) -> Iterator[Outcome]:
    numbers = itertools.count() if options.case is None else iter([options.case])
    left = options.kills
    # The kills that each case under way has been given. It hands back those that it does not make.
    given: dict[Future[Outcome], int] = {}
    # Processes, since threads would hold up each other's scripted models and blur the moments.
    with ProcessPoolExecutor(options.jobs) as pool:
        while True:
            while left and len(given) < options.jobs and (number := next(numbers, None)) is not None:
                name = options.scenario or ROTATION[number % len(ROTATION)]
                dice = random.Random(f"{options.seed}/{number}/kills")
                wanted = min(left, dice.randint(SCENARIOS[name].fewest_kills, SCENARIOS[name].most_kills))
                left -= wanted
                given[pool.submit(run_case, options.binary, name, options.seed, number, wanted)] = wanted
            if not given:
                return
            for ended in wait(given, return_when=FIRST_COMPLETED).done:
                outcome = ended.result()
                left += given.pop(ended) - outcome.kills
                yield outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    parser.add_argument("--kills", type=int, default=20, help="how many kills to make in all (default: 20)")
    parser.add_argument("--scenario", choices=SCENARIOS, help="run only this one (default: each in turn)")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases to run side by side (default: 1)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--case", type=int, help="run only the case with this number")
    options = parser.parse_args()
    if min(options.kills, options.jobs) < 1:
        parser.error("--kills and --jobs must be at least 1")
    print(f"seed {options.seed}", flush=True)
    passed = 0
    failed = 0
    kills = 0
    for outcome in run_cases(options):
        print(outcome.report, flush=True)
        passed += outcome.passed
        failed += not outcome.passed
        kills += outcome.kills
        # A binary that cannot run at all would never be killed.
        if failed >= options.kills:
            break
    print(f"{kills} kills\n{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
