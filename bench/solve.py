#!/usr/bin/env python3
"""Counts how many small bugs a real model fixes through troupe. Flags after `--`, such as --model, go to troupe.

troupe gets your environment, keys included, but a scratch TROUPE_HOME, so your settings files play no part.
The final check runs the model's code outside troupe's sandbox. Scratch files go under $TMPDIR, or /var/tmp.
"""

import argparse
import json
import os
import resource
import select
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import Failure, executable, json_lines, require

TESTS = "python3 -B -m unittest -q"
# The tests of a fixed task take well under a second. The rest is for a busy machine.
TEST_SECONDS = 5
TEST_BYTES = 1 << 30


@dataclass(frozen=True)
class Attempt:
    fixed: bool
    code: int | None
    seconds: float
    tokens: int


@dataclass(frozen=True)
class Solver:
    """How troupe is asked: as one agent, or as a team of one task with `candidates`."""

    binary: Path
    flags: Sequence[str]
    until: bool
    candidates: int | None

    def command(self, prompt: str, folder: Path) -> list[str]:
        if self.candidates is None:
            return [str(self.binary), "run", *self.flags, *(["--until", TESTS] if self.until else []), prompt]
        file = folder / "team.toml"
        file.write_text(
            f'goal = "Fix a bug."\ncheck = "{TESTS}"\ncheck_timeout_s = {TEST_SECONDS}\n'
            '[members.coder]\nmode = "coding"\n'
            f'[[tasks]]\nid = "fix"\nmember = "coder"\nprompt = {json.dumps(prompt)}\ncandidates = {self.candidates}\n'
        )
        return [str(self.binary), "team", "run", *self.flags, str(file)]

    def tokens(self, work: Path, env: dict[str, str]) -> int:
        """From the log, since a run that was killed has printed no total."""
        command = [str(self.binary), "export", "last", "--json"]
        exported = subprocess.run(command, cwd=work, env=env, capture_output=True, check=False)
        events = json_lines(exported.stdout.decode())
        usages = [event["data"].get("usage") for event in events if event["type"] == "assistant/message"]
        return sum(usage["inputTokens"] + usage["outputTokens"] for usage in usages if usage)


@contextmanager
def scratch() -> Iterator[Path]:
    parent = os.environ.get("TMPDIR") or "/var/tmp"
    with tempfile.TemporaryDirectory(prefix="troupe-solve-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def run(
    command: Sequence[str], cwd: Path, env: dict[str, str], output: Path, seconds: float, max_bytes: int | None = None
) -> int | None:
    """The exit code, or None if time ran out. Output goes to files, which a surviving child cannot hold up."""
    with output.with_suffix(".out").open("wb") as stdout, output.with_suffix(".err").open("wb") as stderr:
        # Without a terminal, troupe cannot wait for an answer from whoever runs the benchmark.
        child = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        if max_bytes is not None:
            for limit in (resource.RLIMIT_AS, resource.RLIMIT_FSIZE):
                resource.prlimit(child.pid, limit, (max_bytes, max_bytes))
        with open(os.pidfd_open(child.pid), "rb") as pidfd:
            ended = select.select([pidfd], [], [], seconds)[0]
    finally:
        # Also on Ctrl-C, which does not reach the child. It is not reaped yet, so its id names no other group.
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return child.returncode if ended else None


def copy_task(task: Path, folder: Path) -> Path:
    return Path(shutil.copytree(task, folder / "work", ignore=shutil.ignore_patterns("__pycache__")))


def passes(task: Path, work: Path) -> bool:
    """Whether the task's own tests pass in `work`, whatever was done to them there."""
    tests = work / f"test_{task.name}.py"
    tests.unlink(missing_ok=True)
    shutil.copy(task / tests.name, tests)
    # Bytecode passes for fresh after an edit that keeps the size of the file and falls in the same second.
    shutil.rmtree(work / "__pycache__", ignore_errors=True)
    # The model's code gets no keys, and a loop in it must not fill the memory or the disk.
    env, output = {"PATH": os.environ["PATH"]}, work.parent / "tests"
    # Naming the module leaves out any tests that the model added.
    code = run([*TESTS.split(), tests.stem], work, env, output, TEST_SECONDS, TEST_BYTES)
    # A module that exits while it is imported also gives 0.
    return code == 0 and b"OK" in output.with_suffix(".err").read_bytes().splitlines()


def attempt(task: Path, folder: Path, solver: Solver, seconds: float) -> Attempt:
    work = copy_task(task, folder)
    subprocess.run(["git", "init", "-q"], cwd=work, check=True)
    prompt = f"`{TESTS}` fails because of a bug in {task.name}.py. Fix that file."
    env = {**os.environ, "TROUPE_HOME": str(folder / "troupe-home")}
    started = time.perf_counter()
    code = run(solver.command(prompt, folder), work, env, folder / "troupe", seconds)
    taken = time.perf_counter() - started
    return Attempt(passes(task, work), code, taken, solver.tokens(work, env))


def solve(tasks: Sequence[Path], solver: Solver, seconds: float, keep: Path | None) -> None:
    attempts = []
    for task in tasks:
        with scratch() as folder:
            done = attempt(task, keep / task.name if keep else folder, solver, seconds)
        attempts.append(done)
        verdict = "fixed" if done.fixed else "not fixed"
        ending = "timed out" if done.code is None else f"exit {done.code}"
        print(f"{task.name:<18} {verdict:<10} {ending:<10} {done.seconds:>6.1f} s {done.tokens:>7,} tokens", flush=True)
    median = statistics.median(done.seconds for done in attempts)
    tokens = sum(done.tokens for done in attempts)
    print(f"{sum(done.fixed for done in attempts)} of {len(attempts)} fixed, median {median:.1f} s, {tokens:,} tokens")


def verify_task(task: Path, work: Path) -> None:
    fix = tomllib.loads((task.parent / "fixes.toml").read_text("utf-8")).get(task.name)
    if fix is None:
        raise Failure("fixes.toml has no fix for it")
    module = work / f"{task.name}.py"
    source = module.read_text("utf-8")
    require(source.count(fix["old"]) == 1, f"`old` does not occur exactly once in {module.name}")
    require(not passes(task, work), "its tests pass without the fix")
    module.write_text(source.replace(fix["old"], fix["new"]), "utf-8")
    require(passes(task, work), "its tests fail with the fix")


def verify(tasks: Sequence[Path]) -> int:
    failed = 0
    for task in tasks:
        try:
            with scratch() as folder:
                verify_task(task, copy_task(task, folder))
            print(f"{task.name:<18} ok", flush=True)
        except Failure as failure:
            failed += 1
            print(f"{task.name:<18} FAILED: {failure}", flush=True)
    print(f"{len(tasks) - failed} passed, {failed} failed")
    return 1 if failed else 0


def main() -> int:
    usage = "%(prog)s BINARY [NAME ...] [options] [-- TROUPE FLAGS]\n       %(prog)s --verify [NAME ...] [--tasks DIR]"
    parser = argparse.ArgumentParser(description=__doc__, usage=usage)
    parser.add_argument("words", nargs="*", metavar="BINARY, NAME", help="the troupe binary, then tasks (default: all)")
    parser.add_argument("--until", action="store_true", help="pass the test command to troupe as --until")
    parser.add_argument("--candidates", type=int, metavar="N", help="run a team whose one task has N candidates")
    parser.add_argument("--seconds", type=float, default=150, help="the time limit of each task (default: 150)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each task's work, home and output in DIR/NAME")
    parser.add_argument(
        "--tasks", type=Path, default=Path(__file__).parent / "bugs", metavar="DIR", help="another folder of tasks"
    )
    parser.add_argument("--verify", action="store_true", help="check that each task fails, and passes with its fix")
    # argparse would take what follows `--` for names.
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, flags = parser.parse_intermixed_args(arguments[:split]), arguments[split + 1 :]

    known = {tests.parent.name: tests.parent for tests in sorted(options.tasks.glob("*/test_*.py"))}
    if not known:
        parser.error(f"there are no tasks in {options.tasks}")
    names = options.words if options.verify else options.words[1:]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no task {unknown[0]}; choose from {', '.join(known)}")
    tasks = [known[name] for name in dict.fromkeys(names or known)]
    if options.verify:
        return verify(tasks)

    if not options.words:
        parser.error("name the troupe binary, or use --verify")
    try:
        binary = executable(options.words[0])
    except ValueError:
        parser.error(f"{options.words[0]} is not an executable")
    if options.seconds <= 0:
        parser.error("--seconds must be more than 0")
    keep = options.keep.resolve() if options.keep else None
    if keep and (taken := [keep / task.name for task in tasks if (keep / task.name).exists()]):
        parser.error(f"{taken[0]} exists already; give --keep a new folder")
    # By default these end Python with no clean-up, which would leave troupe running and spending tokens.
    for kind in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(kind) == signal.SIG_DFL:
            signal.signal(kind, lambda number, _: sys.exit(128 + number))
    solve(tasks, Solver(binary, flags, options.until, options.candidates), options.seconds, keep)
    return 0


if __name__ == "__main__":
    sys.exit(main())
