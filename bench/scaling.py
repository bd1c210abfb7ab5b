"""How the tools and the commands that read a run grow, between a large job and one ten times its size."""

from collections.abc import Iterator
from statistics import median

from figures import LARGE_BUDGET, LARGE_WINDOW, Figure, Sizes, Steps, verify_results
from model import Call
from rig import Rig, require
from turns import gaps_ms

CALLS_A_STEP = 10


def file_tools(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    rig.commit_all()
    for functions in (sizes.long_steps, 10 * sizes.long_steps):
        source = "".join(f"def price_{n}(count):\n    # 单价\n    return count * {n} + 1\n\n" for n in range(functions))
        last = f"return count * {functions - 1} + 1"
        calls = {
            "read_file": Call("read_file", {"path": "prices.py"}),
            "grep": Call("grep", {"pattern": f"price_{functions - 1}"}),
            "edit_file": Call("edit_file", {"path": "prices.py", "old": last, "new": "return 0"}),
            "write_file": Call("write_file", {"path": "prices.py", "content": source}),
        }
        rounds = []
        for _ in range(sizes.team_repeats):
            (rig.workspace / "prices.py").write_text(source)
            steps = [[call] for call in calls.values()]
            rig.model.play(Steps(len(steps), lambda step, steps=steps: steps[step - 1]))  # type: ignore[misc]
            rig.run("run", "Edit.", *LARGE_BUDGET, *LARGE_WINDOW)
            verify_results(rig, ["price_0", "prices.py:", "", ""])
            rounds.append(gaps_ms(rig))
        for name, times in zip(calls, zip(*rounds, strict=True), strict=True):
            yield Figure(f"{name}, {4 * functions:,} lines", median(times), "ms")
        for command in ("diff", "undo"):
            (rig.workspace / "prices.py").write_text(source)
            rewrite = [Call("shell", {"command": "sed -i 's/+ 1$/+ 2/' prices.py"})]
            rig.model.play(Steps(1, lambda _, calls=rewrite: calls))  # type: ignore[misc]
            rig.run("run", "Edit every function.")
            yield Figure(f"{command} of {functions:,} hunks", 1000 * rig.run(command, "last").seconds, "ms")
        require((rig.workspace / "prices.py").read_text() == source, "`undo` did not put the file back")


def history(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    (rig.workspace / "note.txt").write_text("".join(f"line {n}\n" for n in range(sizes.events)))

    def reads(step: int) -> list[Call]:
        lines = range((step - 1) * CALLS_A_STEP + 1, step * CALLS_A_STEP + 1)
        return [Call("read_file", {"path": "note.txt", "offset": line, "limit": 1}) for line in lines]

    for steps in (sizes.short_steps, sizes.long_steps):
        rig.model.play(Steps(steps, reads))
        rig.run("run", "Read.", "--max-steps", str(steps), *LARGE_BUDGET, *LARGE_WINDOW)
        events = len(rig.events())
        for command in ("log", "explain", "explain --tools", "export --atif", f"replay --request {steps}", "fork"):
            name, *flags = command.split()
            done = rig.run(name, "last", *flags)
            require(done.stdout, f"`{command}` printed nothing")
            yield Figure(f"{command}, {events:,} events", 1000 * done.seconds, "ms")
