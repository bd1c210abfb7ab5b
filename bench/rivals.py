"""Two writing teams and a person edit the same files, while the teams are killed and resumed."""

import json
import os
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import invariants
import project
from case import Case
from model import Json, Reply, Request, shell, text_of
from person import Person
from project import Kind, Task
from rig import Failure, Finished, Process, Rig, data_of, require
from witness import Witness

TEAMS = {
    "trees": [Task("ash", Kind.CLAIM), Task("birch", Kind.CARELESS), Task("elm", Kind.TAIL), Task("fir", Kind.REGION)],
    "birds": [Task("owl", Kind.CLAIM), Task("rook", Kind.TAIL), Task("wren", Kind.REGION)],
}
TASKS = [task for tasks in TEAMS.values() for task in tasks]
COPIES = {
    "overlays": [],
    "real copies": ["-c", "sandbox.overlays=false"],
    "Landlock": ["-c", "sandbox.backend=landlock"],
}
STOPPED = 3
# Far more than the person's edits can account for.
MOST_STOPS = 30
MOST_STEPS = 100


def job_of(request: Request) -> str:
    (name,) = set(re.findall(r"job:(\w+)", "\n".join(request.texts("user"))))
    return str(name)


def still_to_do(task: Task, request: Request) -> list[str]:
    """The commands for all that the member has been told since it last saw one succeed."""
    commands = [task.write()]
    for message in request.messages:
        text = text_of(message)
        if message["role"] == "tool" and "finished:" in text:
            commands = []
        elif message["role"] == "user" and "job:" not in text:
            if "conflicts" in text:
                commands.append(project.SETTLE)
            if "failed" in text and project.CHECK in text:
                commands.append(task.mend())
    return commands


class Team:
    prints_events = False

    def __init__(self, rig: Rig, name: str, person: Person, dice: random.Random) -> None:
        self.rig = rig
        self.name = name
        self.person = person
        self.dice = dice
        self.tasks = {task.name: task for task in TEAMS[name]}
        self.requests = 3 * len(self.tasks)
        self.asked = 0
        self.finished: set[str] = set()
        head = f'goal = "{name}"\ncheck = "{project.CHECK}"\n[members.worker]\nmode = "coding"\n'
        tables = [{"id": task, "member": "worker", "prompt": f"Do job:{task}"} for task in self.tasks]
        self.command = ["team", "run", rig.team_file(head, tables, name), "--json"]

    def script(self, request: Request) -> Reply:
        self.asked += 1
        name = job_of(request)
        step = len(request.texts("tool"))
        if name in self.finished:
            self.rig.model.faults.append(f"task {name} made a request after it had succeeded")
        if step > MOST_STEPS:
            self.rig.model.faults.append(f"task {name} took over {MOST_STEPS} steps")
        elif commands := still_to_do(self.tasks[name], request):
            # The number keeps troupe from taking a member with many conflicts for one that is stuck.
            return [shell(" && ".join([*commands, f"echo finished:{step}"]))]
        return f"result:{name}"

    def killed(self, log: Sequence[Json]) -> None:
        self.finished = {end["task"] for end in data_of(log, "task/succeeded")}
        if self.dice.random() < 0.5:
            self.person.edit()
        # Time for the other team to come upon a landing that was cut.
        if self.dice.random() < 0.3:
            time.sleep(self.dice.uniform(0, 0.4))

    def verify(self, stdout: str, log: Sequence[Json]) -> None:
        invariants.tasks_succeeded_once(list(self.tasks), json.loads(stdout), log)


class Rival(Case):
    """A team's run, in a home where another may be live."""

    def __init__(self, team: Team, kills: list[str], settings: Sequence[str]) -> None:
        super().__init__(team.rig, team, team.dice, kills, settings)
        self.team = team
        self.stops = 0

    def wait_for_moment(self, process: Process) -> str:
        # A landing is so short that chance alone would seldom cut one.
        if self.dice.random() < 0.65:
            return f"{self.team.name} {super().wait_for_moment(process)}"
        before = self.landed()
        self.wait_until(process, lambda: self.landed() != before)
        delay = self.dice.choice([0, self.dice.uniform(0, 0.01)])
        process.ends_within(delay)
        return f"{self.team.name} {delay * 1000:.0f} ms into a landing"

    def landed(self) -> set[str]:
        return {name for name in os.listdir(self.rig.workspace) if name.startswith(tuple(self.team.tasks))}

    def wait_for_request(self, process: Process) -> int:
        # Short strides fit more kills into a case.
        target = self.team.asked + self.dice.randint(1, len(self.team.tasks))
        self.wait_until(process, lambda: self.team.asked >= target)
        return target

    def may_go_on(self, done: Finished) -> bool:
        """A team stops when the person's files keep changing under its checks."""
        if done.code != STOPPED:
            return False
        self.stops += 1
        require(self.stops <= MOST_STOPS, f"a team stopped {self.stops} times: {done.stderr[-600:].strip()}")
        self.run = self.run or self.dead_run()
        return True

    def dead_run(self) -> Json | None:
        # A child that was forked just before the kill holds the run's lease until it has started its program.
        for _ in range(20):
            runs = [run for run in invariants.sound_runs(self.rig) if run["title"] == self.team.name]
            if all(run["status"] != "running" for run in runs):
                break
            time.sleep(0.05)
        run = invariants.only_run(runs)
        if run:
            invariants.no_survivors(self.rig.home / "runs" / run["id"])
        return run


def verify_shared(file: str, text: str, person: Person) -> None:
    lines = text.splitlines()
    ordered = project.first_lines(TASKS)
    expected = Counter([*ordered, *person.lines[file], *(line for task in TASKS for line in task.shared_lines())])
    lost = list(expected - Counter(lines))
    extra = list(Counter(lines) - expected)
    require(not lost, f"{file} lost {lost}; the appends that met a replaced file were {person.raced}")
    require(not extra, f"{file} has these lines too often: {extra}")
    for own in (ordered, person.lines[file]):
        require([line for line in lines if line in own] == own, f"the person's lines in {file} changed places")


def verify_files(rig: Rig, person: Person) -> None:
    paths = [path for path in rig.workspace.iterdir() if path.name != ".git"]
    files = {path.name: path.read_text() if path.is_file() else "(no file)" for path in paths}
    faults = project.check_faults(files)
    for file in (project.DEFS, project.USES):
        verify_shared(file, files.pop(file, ""), person)
    require(not faults, f"the files fail their check in the end: {faults}")
    expected = project.SCRIPTS | person.files
    for task in TASKS:
        expected |= task.own_files()
        if task.kind is Kind.CLAIM:
            won = files.get(task.claim_file()) == f"{project.CONTESTED}\n"
            expected[task.claim_file()] = f"{project.CONTESTED if won else task.name}\n"
    wrong = {name: files.get(name) for name in files | expected if files.get(name) != expected.get(name)}
    require(not wrong, f"these files are missing, stray or changed: {wrong}")


def compete(rig: Rig, dice: random.Random, wanted: int, kills: list[str], settings: Sequence[str]) -> None:
    project.create(rig.workspace, TASKS)
    if dice.random() < 0.5:
        rig.commit_all()
    # Each thread has dice of its own, so that a seed means the same whichever runs first.
    person = Person(rig.workspace, random.Random(dice.random()))
    teams = [Team(rig, name, person, random.Random(dice.random())) for name in TEAMS]
    team_of = {task: team for team in teams for task in team.tasks}
    rig.model.play(lambda request: team_of[job_of(request)].script(request))
    # Now and then the second team is left alone, and lands while the first is down.
    second = dice.choice([0, wanted // 3, wanted // 2])
    shares = [wanted - second, second]
    witness = Witness(rig.workspace)
    stop = threading.Event()
    with ThreadPoolExecutor(len(teams) + 2) as pool:
        bystanders = [pool.submit(person.work, stop), pool.submit(witness.watch, stop)]
        try:
            cases = [Rival(team, kills, settings) for team in teams]
            runs = [pool.submit(case.play, share) for case, share in zip(cases, shares, strict=True)]
            log = [event for run in runs for event in run.result()]
        finally:
            stop.set()
    for bystander in bystanders:
        bystander.result()
    invariants.no_survivors(rig.folder)
    require(len(invariants.sound_runs(rig)) == len(teams), "a kill left a run that belongs to neither team")
    verify_files(rig, person)
    witness.verify(log)
    invariants.no_copies(rig)


def play(rig: Rig, dice: random.Random, wanted: int, kills: list[str]) -> None:
    copies = dice.choice(list(COPIES))
    try:
        compete(rig, dice, wanted, kills, COPIES[copies])
    except Failure as failure:
        raise Failure(f"on {copies}, {failure}") from None
