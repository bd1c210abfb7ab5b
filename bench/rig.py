"""Runs the real binary in a scratch home and workspace, against the scripted model, and measures the process."""

import itertools
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from model import Json, Model


class Failure(Exception):
    """troupe did not do what was asked of it."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def json_lines(text: str) -> list[Json]:
    """The complete lines only: a kill may cut the last one short."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def data_of(events: Sequence[Json], kind: str) -> list[Json]:
    return [event["data"] for event in events if event["type"] == kind]


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str
    started: float
    seconds: float
    cpu_seconds: float
    peak_mb: float


class Process:
    """Output goes to files, so that neither a full pipe nor a surviving child can hold anything up."""

    def __init__(self, command: Sequence[str], cwd: Path, env: dict[str, str], output: Path) -> None:
        self.command = command
        self.stdout, self.stderr = output.with_suffix(".out"), output.with_suffix(".err")
        with self.stdout.open("wb") as stdout, self.stderr.open("wb") as stderr:
            self.started = time.perf_counter()
            self.child = subprocess.Popen(
                command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        self.pidfd = os.pidfd_open(self.child.pid)

    def ends_within(self, seconds: float) -> bool:
        return bool(select.select([self.pidfd], [], [], seconds)[0])

    def kill(self) -> None:
        """Kills troupe alone. Its children are its own business."""
        signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)

    def memory_mb(self, field: str) -> float:
        found = re.search(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{self.child.pid}/status").read_text(), re.MULTILINE)
        return int(found[1]) * 1024 / 1e6 if found else 0.0

    def finish(self, timeout: float = 900) -> Finished:
        # ru_maxrss would count this Python process too, whose peak a child inherits across exec.
        peak, deadline = self.memory_mb("VmHWM"), time.perf_counter() + timeout
        while not self.ends_within(0.01):
            peak = max(peak, self.memory_mb("VmHWM"))
            if time.perf_counter() > deadline:
                raise Failure(f"`{' '.join(self.command[1:])}` had not ended after {timeout} s")
        seconds = time.perf_counter() - self.started
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        os.close(self.pidfd)
        stdout, stderr = (path.read_text("utf-8", "replace") for path in (self.stdout, self.stderr))
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Finished(self.child.returncode, stdout, stderr, self.started, seconds, cpu_seconds, peak)


class Rig:
    def __init__(self, binary: Path, folder: Path, host: str) -> None:
        self.binary, self.folder = binary, folder
        self.home, self.workspace = folder / "troupe-home", folder / "workspace"
        for name in ("workspace", "user", "output"):
            (folder / name).mkdir()
        self.model = Model(host)
        self.processes: list[Process] = []
        self.numbers = itertools.count()
        # Built from nothing, so that no real key, proxy or settings file is in reach.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "user"),
            "TROUPE_HOME": str(self.home),
            "TROUPE_BASE_URL": self.model.url,
            "TROUPE_MODEL": "scripted",
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def new_home(self) -> None:
        """Later commands find nothing that earlier ones stored."""
        self.home = self.folder / f"troupe-home-{next(self.numbers)}"
        self.env["TROUPE_HOME"] = str(self.home)

    def start(self, *arguments: str) -> Process:
        return self.spawn(arguments[0], [str(self.binary), *arguments], self.workspace, {})

    def spawn(self, name: str, command: Sequence[str], cwd: Path, env: dict[str, str]) -> Process:
        """Any program, with `env` over the rig's. It is killed when the rig closes."""
        output = self.folder / "output" / f"{next(self.numbers):04}-{name}"
        process = Process(command, cwd, self.env | env, output)
        self.processes.append(process)
        return process

    def succeed(self, process: Process, timeout: float = 900) -> Finished:
        done = process.finish(timeout)
        self.require_success(process, done)
        return done

    def require_success(self, process: Process, done: Finished) -> None:
        require(done.code == 0, f"`{' '.join(process.command[1:])}` exited {done.code}: {done.stderr[-600:].strip()}")
        require(not self.model.faults, "; ".join(self.model.faults[:3]))

    def run(self, *arguments: str) -> Finished:
        return self.succeed(self.start(*arguments))

    def events(self, run: str = "last") -> list[Json]:
        """The events of a run and of all its children."""
        return json_lines(self.run("export", run, "--json").stdout)

    def git(self, *arguments: str) -> str:
        settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
        command = ["git", *settings, *arguments]
        return subprocess.run(
            command, cwd=self.workspace, env=self.env, check=True, capture_output=True
        ).stdout.decode()

    def commit_all(self) -> None:
        self.git("init", "-q")
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "Start")

    def team_file(self, head: str, tasks: Sequence[Json], name: str = "team") -> str:
        # JSON's strings and arrays of strings are also TOML's.
        tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in task.items()) for task in tasks)
        path = self.folder / f"{name}.toml"
        path.write_text("\n[[tasks]]\n".join([head, *tables]))
        return str(path)

    def close(self) -> None:
        for process in self.processes:
            if process.child.returncode is None:
                process.kill()
                process.finish()
        self.model.shutdown()
        self.model.server_close()


@contextmanager
def open_rig(binary: Path, host: str = "127.0.0.1") -> Iterator[Rig]:
    """The model listens on `host`. The scratch folder is kept after a failure, which names it."""
    # /tmp is often in memory, where a sync costs nothing.
    folder = Path(tempfile.mkdtemp(prefix="troupe-bench-", dir=os.environ.get("TMPDIR") or "/var/tmp")).resolve()
    rig = Rig(binary, folder, host)
    try:
        yield rig
    except Failure as failure:
        raise Failure(f"{failure} (files kept in {folder})") from None
    finally:
        rig.close()
    shutil.rmtree(folder, ignore_errors=True)


def executable(typed: str) -> Path:
    """An argparse type."""
    found = shutil.which(typed)
    if found is None:
        raise ValueError(typed)
    return Path(found).resolve()
