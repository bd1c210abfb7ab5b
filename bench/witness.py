"""Watches the person's files while teams land work in them, and judges what it saw by the teams' logs."""

import json
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import project
from model import Json
from rig import data_of, require

# An event's time is cut to the millisecond.
SLACK = 0.002


@dataclass(frozen=True)
class Span:
    start: float
    end: float

    def meets(self, other: "Span") -> bool:
        return self.start <= other.end + SLACK and other.start <= self.end + SLACK


def landings(log: Sequence[Json]) -> list[Span]:
    """When a landing may have been half done: from its event to the task's verdict, across any kills."""
    begun: dict[str, float] = {}
    spans = []
    for event in log:
        moment = datetime.fromisoformat(event["time"]).timestamp()
        if event["type"] == "task/landing":
            begun.setdefault(event["data"]["task"], moment)
        elif event["type"] in ("task/succeeded", "task/rejected") and event["data"]["task"] in begun:
            spans.append(Span(begun.pop(event["data"]["task"]), moment))
    return spans


class Witness:
    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.forbidden: set[str] = set()
        self.broken: list[tuple[Span, list[str]]] = []

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(0.015):
            self.look()

    def look(self) -> None:
        start = time.time()
        names = os.listdir(self.workspace)
        files = {}
        # The person defines a name before using it, so in this order no edit of theirs looks like a fault.
        for name in [name for suffix in (".uses", ".defs") for name in names if name.endswith(suffix)]:
            with suppress(FileNotFoundError), open(self.workspace / name, "rb", buffering=0) as opened:
                files[name] = opened.read().decode(errors="replace")
        span = Span(start, time.time())
        if project.WRONG in names:
            self.forbidden.add("work that failed its check")
        self.forbidden.update(f"conflict markers in {name}" for name, text in files.items() if "<<<<<<<" in text)
        if faults := project.check_faults(files):
            self.broken.append((span, faults))

    def verify(self, log: Sequence[Json]) -> None:
        require(not self.forbidden, f"the person's files once held {', '.join(sorted(self.forbidden))}")
        # The log also shows what came and went between two looks.
        landed = json.dumps(data_of(log, "task/landing"))
        require(project.WRONG not in landed, "work that failed its check began to land")
        excused = landings(log)
        for span, faults in self.broken:
            when = datetime.fromtimestamp(span.start).astimezone().isoformat(timespec="milliseconds")
            require(any(map(span.meets, excused)), f"with no landing under way, the check failed at {when}: {faults}")
