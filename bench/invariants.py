"""What must hold after any kill, whatever the run was doing."""

import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from model import Json
from rig import Rig, data_of, require


def sound_runs(rig: Rig) -> list[Json]:
    """The home's runs, none of which may be damaged."""
    listed = rig.run("sessions", "--json")
    runs: list[Json] = json.loads(listed.stdout)
    require("damaged" not in listed.stderr and not any("fault" in run for run in runs), f"damage: {listed.stderr}")
    return runs


def only_run(runs: Sequence[Json]) -> Json | None:
    """The one run that a dead command made, or None if it made none."""
    require(len(runs) <= 1, f"one run became {len(runs)}")
    require(all(run["status"] != "running" for run in runs), "a dead run is listed as running")
    return runs[0] if runs else None


def nothing_lost(acknowledged: Sequence[Json], log: Sequence[Json]) -> None:
    stored = {(event["session"], event["seq"]): event for event in log}
    for event in acknowledged:
        found = stored.get((event["session"], event["seq"]))
        require(found == event, f"an acknowledged event was lost or changed: {event} is now {found}")


def by_session(log: Sequence[Json]) -> dict[str, list[Json]]:
    sessions: dict[str, list[Json]] = defaultdict(list)
    for event in log:
        sessions[event["session"]].append(event)
    return sessions


def no_holes(log: Sequence[Json]) -> None:
    for session, events in by_session(log).items():
        require([event["seq"] for event in events] == list(range(len(events))), f"seq has holes in {session}")


def calls_answered_once(log: Sequence[Json]) -> None:
    for session, events in by_session(log).items():
        calls = Counter(call["callId"] for call in data_of(events, "tool/call"))
        results = Counter(result["callId"] for result in data_of(events, "tool/result"))
        odd = [call for call in calls | results if (calls[call], results[call]) != (1, 1)]
        require(not odd, f"in {session}, these lack exactly one call and one result: {odd}")


def tasks_succeeded_once(names: Sequence[str], report: Json, log: Sequence[Json]) -> None:
    ends = [(task["id"], task["status"], task["result"]) for task in report["tasks"]]
    require(ends == [(name, "succeeded", f"result:{name}") for name in names], f"the tasks ended as {ends}")
    for name in names:
        life = [event["type"] for event in log if event["type"][:5] == "task/" and event["data"].get("task") == name]
        once = life.count("task/succeeded") == 1 and life[-1] == "task/succeeded"
        require(once, f"task {name} did not succeed once and for all: {life}")


def no_copies(rig: Rig) -> None:
    left = [str(path.relative_to(rig.home)) for path in rig.home.glob("runs/*/copies/*")]
    require(not left, f"private copies outlived their teams: {left}")


def processes_in(folder: Path) -> list[str]:
    """The processes that work under `folder`, or name it in their arguments."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
            if command and (str(folder) in command or Path(os.readlink(entry / "cwd")).is_relative_to(folder)):
                found.append(f"{entry.name} ({command[:80]})")
    return found


def no_survivors(folder: Path) -> None:
    deadline = time.monotonic() + 5
    while (survivors := processes_in(folder)) and time.monotonic() < deadline:
        time.sleep(0.02)
    require(not survivors, f"processes outlived troupe: {survivors}")
