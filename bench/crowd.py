"""What a large team costs."""

import json
import re
from collections.abc import Iterator

from figures import Figure, Sizes
from model import Reply, Request
from rig import Rig, require

AT_ONCE = 200
HEAD = f"""goal = "Answer the roll call."
max_parallel = {AT_ONCE}
[budget]
tokens = 100_000_000_000
[members.agent]
mode = "qa"
"""


def answer_roll(request: Request) -> Reply:
    (number,) = re.findall(r"You are agent (\d+)", "\n".join(request.texts("user")))
    return f"Agent {number} is here."


def team(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    cpu = []
    for agents in (sizes.few_agents, sizes.many_agents):
        tasks = [{"id": f"a{n}", "member": "agent", "prompt": f"You are agent {n}."} for n in range(agents)]
        rig.model.play(answer_roll)
        done = rig.run("team", "run", rig.team_file(HEAD, tasks), "--json", "-c", f"pool.requests={AT_ONCE}")
        results = [task["result"] for task in json.loads(done.stdout)["tasks"]]
        require(results == [f"Agent {n} is here." for n in range(agents)], "some agents gave no answer, or another's")
        require(len(rig.model.exchanges) == agents, f"{agents} agents made {len(rig.model.exchanges)} requests")
        cpu.append(done.cpu_seconds)
        yield Figure(f"{agents:,} agents, time", done.seconds, "s")
        yield Figure(f"{agents:,} agents, CPU", done.cpu_seconds, "s")
        yield Figure(f"{agents:,} agents, peak RSS", done.peak_mb, "MB")
    yield Figure(f"CPU for {sizes.many_agents // sizes.few_agents}x the agents", cpu[1] / cpu[0], "times")
