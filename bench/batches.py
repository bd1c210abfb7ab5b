"""How long independent tasks take to land when their check is slow, beside a script that does the same with git."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from figures import LARGE_BUDGET, Figure, Sizes
from model import Reply, Request, shell
from repository import fill
from rig import Rig, require

GOOD, BAD = "good", "bad"


def write_word(request: Request) -> Reply:
    if request.texts("tool"):
        return "Written."
    ((word, file),) = re.findall(r"Write (\w+) to (\S+\.out)", "\n".join(request.texts("user")))
    return [shell(f"echo {word} > {file}")]


def check_command(seconds: float) -> str:
    return f"sleep {seconds}; ! grep -qs {BAD} *.out"


def words_of(count: int, bad: int | None = None) -> dict[str, str]:
    """What each task writes, by its file."""
    return {f"t{number}.out": BAD if number == bad else GOOD for number in range(count)}


def verify_and_clear(rig: Rig, words: dict[str, str]) -> None:
    landed = {path.name: path.read_text().strip() for path in rig.workspace.glob("*.out")}
    wanted = {file: word for file, word in words.items() if word == GOOD}
    require(landed == wanted, f"these did not land as they should: {sorted(landed.items() ^ wanted.items())[:3]}")
    for file in landed:
        (rig.workspace / file).unlink()


def team_seconds(rig: Rig, words: dict[str, str], check: str) -> float:
    head = f'goal = "Write."\nmax_parallel = {len(words)}\nattempts = 1\ncheck = {json.dumps(check)}\n'
    tasks = [
        {"id": file.removesuffix(".out"), "member": "coder", "prompt": f"Write {word} to {file}"}
        for file, word in words.items()
    ]
    rig.model.play(write_word)
    file = rig.team_file(f'{head}[members.coder]\nmode = "coding"\n', tasks)
    done = rig.start("team", "run", file, *LARGE_BUDGET).finish()
    require(done.code == int(BAD in words.values()), f"the team exited {done.code}: {done.stderr[-600:]}")
    verify_and_clear(rig, words)
    return done.seconds


def script_seconds(rig: Rig, words: dict[str, str], check: str) -> float:
    """A worktree for each task, all at work together, and then a merge and a check for one after another."""

    def work(file: str) -> None:
        tree = rig.folder / file
        (tree / file).write_text(f"{words[file]}\n")
        rig.git("-C", str(tree), "add", file)
        rig.git("-C", str(tree), "commit", "-q", "-m", file)

    started = time.perf_counter()
    for file in words:
        rig.git("worktree", "add", "-q", "-b", file, str(rig.folder / file))
    with ThreadPoolExecutor(len(words)) as pool:
        list(pool.map(work, words))
    for file in words:
        rig.git("merge", "-q", "--no-edit", file)
        if subprocess.run(["sh", "-c", check], cwd=rig.workspace, check=False).returncode != 0:
            rig.git("reset", "-q", "--hard", "ORIG_HEAD")
    seconds = time.perf_counter() - started
    verify_and_clear(rig, words)
    return seconds


def batches(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    fill(rig, sizes.modest_files)
    check = check_command(sizes.check_seconds)
    count = sizes.batch

    def in_checks(label: str, seconds: float) -> Figure:
        return Figure(label, seconds / sizes.check_seconds, "checks")

    team = team_seconds(rig, words_of(count), check)
    yield in_checks(f"{count} tasks", team)
    places = sorted({0, count // 3, count // 2, count - 1})
    worst = max(team_seconds(rig, words_of(count, bad), check) for bad in places)
    yield in_checks(f"{count} tasks, one bad, the worst of {len(places)} places", worst)
    yield in_checks(f"{4 * count} tasks", team_seconds(rig, words_of(4 * count), check))
    script = script_seconds(rig, words_of(count), check)
    yield in_checks(f"{count} tasks by a script with git worktrees", script)
    yield Figure(f"{count} tasks, sooner than the script by", script / team, "times")
