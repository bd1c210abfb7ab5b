"""The work that the soak interrupts, and how to tell that it was done exactly once.

A script decides from the history alone, as a model would. If troupe forgot a call that it had run, the script would
ask for it again, and its marker would appear twice.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from invariants import by_session, tasks_succeeded_once
from model import Call, Json, Reply, Request, shell
from rig import Rig, data_of, require

LINGER = shell("sleep 60", background=True)


class Scenario(Protocol):
    command: list[str]
    # About how many requests it makes when left alone.
    requests: int
    prints_events: bool

    def script(self, request: Request) -> Reply: ...

    def killed(self, log: Sequence[Json]) -> None: ...

    def verify(self, stdout: str, log: Sequence[Json]) -> None: ...


def mark(marker: str, file: str) -> Call:
    """A side effect that shows when it is repeated. The pause leaves room for a kill between it and its result."""
    return shell(f"echo {marker} >> {file}; sleep 0.02; echo marked:{marker}")


def verify_markers(file: Path, events: Sequence[Json]) -> None:
    written = Counter(file.read_text().split() if file.exists() else [])
    asked = set(re.findall(r"marked:([\w-]+)", json.dumps(data_of(events, "tool/call"))))
    confirmed = set(re.findall(r"marked:([\w-]+)", json.dumps(data_of(events, "tool/result"))))
    require(max(written.values(), default=0) <= 1, f"a side effect was repeated in {file.name}: {written}")
    require(set(written) <= asked, f"{file.name} has markers that no logged call made: {set(written) - asked}")
    require(confirmed <= set(written), f"{file.name} lacks confirmed markers: {confirmed - set(written)}")


def verify_errors(events: Sequence[Json], kills: int) -> None:
    """A kill may spoil the calls of one step. More than that means that the tools do not work here at all."""
    step, spoilt = 0, set()
    for event in events:
        step += event["type"] == "assistant/message"
        if event["type"] == "tool/result" and event["data"]["isError"]:
            spoilt.add(step)
    require(len(spoilt) <= kills, f"{len(spoilt)} steps had failed calls after only {kills} kills")


class Session:
    """One turn of exclusive commands, parallel reads, file writes and a background job."""

    STEPS = 6
    requests = STEPS + 1
    prints_events = True

    def __init__(self, rig: Rig) -> None:
        self.rig, self.kills = rig, 0
        self.command = ["run", "--json", "Leave the markers."]

    def script(self, request: Request) -> Reply:
        step = sum(bool(message.get("tool_calls")) for message in request.messages)
        if step >= self.STEPS:
            return "The markers are left."
        reads = [shell(f"sleep 0.01; echo read-{step}-{n}", read_only=True) for n in range(2)]
        write = Call("write_file", {"path": f"file-{step}.txt", "content": self.content(step)})
        other = [[LINGER], reads, [write]][step % 3]
        return [mark(f"m{step}-a", "markers.log"), *other, mark(f"m{step}-b", "markers.log")]

    @staticmethod
    def content(step: int) -> str:
        return f"step {step}\n" * 200

    def killed(self, log: Sequence[Json]) -> None:
        self.kills += 1

    def verify(self, stdout: str, log: Sequence[Json]) -> None:
        verify_markers(self.rig.workspace / "markers.log", log)
        verify_errors(log, self.kills)
        require(data_of(log, "assistant/message")[-1]["text"] == "The markers are left.", "the turn has no answer")
        failed = {result["callId"] for result in data_of(log, "tool/result") if result["isError"]}
        writes = [call for call in data_of(log, "tool/call") if call["name"] == "write_file"]
        for step, call in zip(range(2, self.STEPS, 3), writes, strict=True):
            path = self.rig.workspace / f"file-{step}.txt"
            whole = path.read_text() == self.content(step) if path.exists() else call["callId"] in failed
            require(whole, f"{path.name} is missing or half written")


class Readers:
    """A team that only answers: three tasks side by side, and one that needs all their results."""

    AFTER: dict[str, list[str]] = {"ash": [], "birch": [], "cedar": [], "last": ["ash", "birch", "cedar"]}
    MODE = "qa"
    requests = 4
    prints_events = False

    def __init__(self, rig: Rig) -> None:
        self.rig, self.kills = rig, 0
        self.finished: set[str] = set()
        head = f'goal = "Outlast the kills."\n[members.worker]\nmode = "{self.MODE}"\n'
        self.command = ["team", "run", rig.team_file(head, [self.task(name) for name in self.AFTER]), "--json"]

    def task(self, name: str) -> Json:
        return {"id": name, "member": "worker", "prompt": f"Do job:{name}", "after": self.AFTER[name]}

    def script(self, request: Request) -> Reply:
        prompt = "\n".join(request.texts("user"))
        (name,) = set(re.findall(r"job:(\w+)", prompt))
        if name in self.finished:
            self.rig.model.faults.append(f"task {name} made a request after it had succeeded")
        if any(f"result:{earlier}" not in prompt for earlier in self.AFTER[name]):
            self.rig.model.faults.append(f"task {name} was not given the results of {self.AFTER[name]}")
        return self.work(name, request) or f"result:{name}"

    def work(self, name: str, request: Request) -> list[Call]:
        return []

    def killed(self, log: Sequence[Json]) -> None:
        self.kills += 1
        self.finished = {end["task"] for end in data_of(log, "task/succeeded")}

    def verify(self, stdout: str, log: Sequence[Json]) -> None:
        tasks_succeeded_once(list(self.AFTER), json.loads(stdout), log)


class Writers(Readers):
    """A team whose tasks each land new files and one line of a shared file. One fails its check at first."""

    MODE = "coding"
    CARELESS = "birch"
    requests = 18

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        (rig.workspace / "shared.txt").write_text(self.shared("open"))
        for name in self.AFTER:
            (rig.workspace / f"{name}.old").write_text(f"{name} deletes this\n")

    def shared(self, state: str) -> str:
        return "".join(f"{name} {state}\n" + "".join(f"{name}-{n}\n" for n in range(8)) for name in self.AFTER)

    def task(self, name: str) -> Json:
        check = " && ".join(f"grep -qx right {each}.txt" for each in [name, *self.AFTER[name]])
        return {**super().task(name), "check": check}

    def work(self, name: str, request: Request) -> list[Call]:
        step = sum(bool(message.get("tool_calls")) for message in request.messages)
        if step < 2:
            return [mark(f"{name}-{step}", f"{name}.log"), *[LINGER] * step]
        rejected = any("grep -qx" in text and "failed" in text for text in request.texts("user"))
        word = "wrong" if name == self.CARELESS and not rejected else "right"
        if any(f"wrote:{word}" in text for text in request.texts("tool")):
            return []
        # Unlike a marker, this is safe to ask for again when its outcome is unknown.
        edit = f"sed 's/^{name} open/{name} closed/' shared.txt > next.tmp && mv next.tmp shared.txt"
        return [shell(f"{edit} && rm -f {name}.old && echo {word} > {name}.txt && echo wrote:{word}")]

    def killed(self, log: Sequence[Json]) -> None:
        super().killed(log)
        for path in self.rig.workspace.glob("*.txt"):
            require(path.read_text() != "wrong\n", f"{path.name} landed though its check failed")

    def verify(self, stdout: str, log: Sequence[Json]) -> None:
        super().verify(stdout, log)
        workspace, sessions = self.rig.workspace, by_session(log)
        expected = {"shared.txt": self.shared("closed")} | {f"{name}.txt": "right\n" for name in self.AFTER}
        others = {".git", *(f"{name}.log" for name in self.AFTER)}
        landed = {path.name: path.read_text() for path in workspace.iterdir() if path.name not in others}
        wrong = {name: landed.get(name) for name in landed | expected if landed.get(name) != expected.get(name)}
        require(not wrong, f"these files are not as they should have landed: {wrong}")
        for task in json.loads(stdout)["tasks"]:
            verify_markers(workspace / f"{task['id']}.log", sessions[task["session"]])
            verify_errors(sessions[task["session"]], self.kills)


class Workflow:
    """A script whose commands depend on its clock, its random numbers and the order in which its agents end."""

    CODE = """
    const outcomes = {};
    const mark = async name => {
      const marker = `${name}-${Math.floor(Math.random() * 1e9)}-${Date.now()}`;
      const ran = tools.shell({command: `echo ${marker} >> script.log; sleep 0.02`});
      outcomes[marker] = await ran.then(() => "ran", error => error.status);
    };
    const work = async name => {
      const {job} = await agent(`Do job:${name}`, {check: `test -e ${name}.txt`, schema: {required: ["job"]}});
      await Promise.all([mark(job), tools.read_file({path: `${name}.txt`})]);
    };
    await mark("first");
    await Promise.all(args.map(work));
    await work("last");
    return outcomes;
    """
    NAMES = ["ash", "birch", "cedar"]
    requests = 12
    prints_events = True

    def __init__(self, rig: Rig) -> None:
        self.rig, self.kills = rig, 0
        self.finished: set[str] = set()
        (rig.folder / "flow.js").write_text(self.CODE)
        self.command = ["script", "run", str(rig.folder / "flow.js"), *self.NAMES, "--json"]

    def script(self, request: Request) -> Reply:
        (name,) = set(re.findall(r"job:(\w+)", "\n".join(request.texts("user"))))
        if name in self.finished:
            self.rig.model.faults.append(f"agent {name} made a request after it had succeeded")
        if not request.texts("tool"):
            return [mark(name, f"{name}.log")]
        if not any("wrote" in text for text in request.texts("tool")):
            return [shell(f"touch {name}.txt && echo wrote")]
        return json.dumps({"job": name})

    def killed(self, log: Sequence[Json]) -> None:
        self.kills += 1
        self.finished = {json.loads(end["result"])["job"] for end in data_of(log, "task/succeeded")}

    def verify(self, stdout: str, log: Sequence[Json]) -> None:
        names = [*self.NAMES, "last"]
        (result,) = data_of([event for event in log if "-" not in event["session"]], "tool/result")
        outcomes = json.loads(result["text"])
        marked = sorted(marker.split("-")[0] for marker in outcomes)
        require(marked == sorted(["first", *names]), f"the script marked {marked}")
        file = self.rig.workspace / "script.log"
        written = file.read_text().split() if file.exists() else []
        ran = {marker for marker, outcome in outcomes.items() if outcome == "ran"}
        require(len(set(written)) == len(written), f"a side effect was repeated: {written}")
        require(ran <= set(written) <= set(outcomes), f"the script saw {outcomes}, and wrote {written}")
        require(len(outcomes) - len(ran) <= self.kills, f"{outcomes} after only {self.kills} kills")
        require(len(data_of(log, "task/succeeded")) == len(names), "an agent did not succeed exactly once")
        for task in data_of(log, "task/created"):
            name = task["spec"]["prompt"].removeprefix("Do job:")
            verify_markers(self.rig.workspace / f"{name}.log", by_session(log)[task["session"]])
        self.rig.run("undo", "last")
        left = [path.name for path in self.rig.workspace.glob("*.txt")]
        require(not left, f"undo left {left}")
