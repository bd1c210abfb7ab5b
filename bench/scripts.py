"""What scripts save, and what they cost."""

import json
from collections.abc import Iterator
from statistics import median

from crowd import AT_ONCE, HEAD, answer_roll
from figures import LARGE_BUDGET, LARGE_WINDOW, Figure, Sizes, Steps, verify_results
from model import Call, Reply, Request
from rig import Rig, require

FILTER = """const paths = (await tools.glob({pattern: "*.py"})).lines;
const all = await Promise.all(paths.map(path => tools.read_file({path})));
return paths.filter((_, n) => all[n].text.includes("TODO"));"""
READS = "for (let n = 0; n < Number(args[0]); n++) await tools.read_file({path: `m${n % 10}.py`});"
ROLL = """const call = n => agent(`You are agent ${n}.`, {mode: "qa"});
const answers = await Promise.all([...Array(Number(args[0])).keys()].map(call));
return args[1] ? [...answers, await call(answers.length)] : answers;"""
POOLS = ("-c", f"pool.requests={AT_ONCE}", "-c", f"pool.agents={AT_ONCE}")


def write_modules(rig: Rig, count: int) -> None:
    for number in range(count):
        lines = [f"def step_{number}_{line}(value):\n    return value + {line}\n" for line in range(40)]
        (rig.workspace / f"m{number}.py").write_text("".join(lines) + "# TODO\n" * (number % 50 == 0))


def script_file(rig: Rig, code: str) -> str:
    path = rig.folder / "script.js"
    path.write_text(code)
    return str(path)


def filtering(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """Calls get their best case: every file is read in one step."""
    write_modules(rig, sizes.filtered_files)
    reads = [Call("read_file", {"path": f"m{n}.py"}) for n in range(sizes.filtered_files)]
    rig.model.play(Steps(1, lambda _: reads))
    rig.run("run", "Which modules have a TODO?", *LARGE_WINDOW, *LARGE_BUDGET)
    verify_results(rig, [f"step_{n}_39" for n in range(sizes.filtered_files)])
    by_calls = sum(exchange.size for exchange in rig.model.exchanges)
    rig.model.play(Steps(1, lambda _: [Call("run_script", {"code": FILTER})]))
    rig.run("run", "Which modules have a TODO?", "--preset", "script")
    verify_results(rig, ['"m0.py"'])
    by_script = sum(exchange.size for exchange in rig.model.exchanges)
    yield Figure(f"input for filtering {sizes.filtered_files} files, by calls", by_calls, "bytes")
    yield Figure("the same by a script", by_script, "bytes")
    yield Figure("calls against a script", by_calls / by_script, "times")


def inner_read(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    """Each read waits for the one before it. The figure includes the tool's own time."""
    write_modules(rig, 10)
    file = script_file(rig, READS)

    def seconds(reads: int) -> float:
        return median(rig.run("script", "run", file, str(reads)).seconds for _ in range(sizes.team_repeats))

    empty = seconds(0)
    yield Figure("script run, with no call", empty * 1000, "ms")
    yield Figure("one read in a script, all told", (seconds(sizes.events) - empty) / sizes.events * 1000, "ms")


def workflow(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    agents = sizes.few_agents
    expected = [f"Agent {n} is here." for n in range(agents + 1)]
    team = rig.team_file(
        HEAD, [{"id": f"a{n}", "member": "agent", "prompt": f"You are agent {n}."} for n in range(agents)]
    )
    file = script_file(rig, ROLL)
    rig.model.play(answer_roll)
    of_team, of_script = [], []
    for _ in range(sizes.team_repeats):
        of_team.append(rig.run("team", "run", team, "--json", *POOLS).cpu_seconds)
        done = rig.run("script", "run", file, str(agents), *POOLS, *LARGE_BUDGET)
        require(json.loads(done.stdout) == expected[:-1], "some agents gave no answer, or another's")
        of_script.append(done.cpu_seconds)
    yield Figure(f"{agents:,} agents as a team, CPU", median(of_team), "s")
    yield Figure(f"{agents:,} agents in a script, CPU", median(of_script), "s")
    yield Figure("a script against a team", median(of_script) / median(of_team), "times")

    def kill_at_last(request: Request) -> Reply:
        if (answer := answer_roll(request)) == expected[-1]:
            process.kill()
        return answer

    rig.model.play(kill_at_last)
    process = rig.start("script", "run", file, str(agents), "and one more", *POOLS, *LARGE_BUDGET)
    process.finish()
    rig.model.play(answer_roll)
    done = rig.run("resume", "last")
    require(json.loads(done.stdout) == expected and len(rig.model.exchanges) == 1, "an agent was lost or run again")
    yield Figure("from resume to the next request", (rig.model.exchanges[0].arrived - done.started) * 1000, "ms")
