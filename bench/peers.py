#!/usr/bin/env python3
"""Runs troupe, pi and Codex CLI in turn against the same scripted model, where the only network is loopback.

Install the two others first, with Node.js 24, and put them on PATH:

    npm install --global @mariozechner/pi-coding-agent@0.73.1 @openai/codex@0.177.4

CPU time and memory are those of a program and all its descendants, when it makes its last request.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from figures import LARGE_BUDGET, LARGE_WINDOW, Steps
from model import Call, Exchange, Json, Model, Request
from rig import Failure, Rig, executable, open_rig, require

STEPS = 100
FLOOD_BYTES = 200_000_000


@dataclass(frozen=True)
class Runtime:
    command: list[str]
    # Its shell tool, the argument that holds the command, and what else lets a call run to its end beside others.
    tool: str
    argument: str
    more: Json

    def call(self, command: str, *, overlaps: bool = False) -> Call:
        return Call(self.tool, {self.argument: command} | (self.more if overlaps else {}))


class PeerModel(Model):
    """Also speaks as much of the Responses API as Codex needs, and judges no history."""

    last_body = b""

    def answer(self, purpose: str, body: bytes, arrived: float) -> bytes:
        self.last_body = body
        reply = self.script(Request(purpose, []))
        is_chat = "messages" in json.loads(body)
        stream = self.encode(reply, prompt_tokens=1) if is_chat else self.encode_responses(reply)
        self.exchanges.append(Exchange(purpose, len(body), arrived, time.perf_counter()))
        return stream

    def encode_responses(self, reply: str | Sequence[Call]) -> bytes:
        items: list[Json] = []
        if isinstance(reply, str):
            items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]})
        else:
            for call in reply:
                named = {"type": "function_call", "call_id": f"call_{next(self.call_ids)}", "name": call.name}
                items.append(named | {"arguments": json.dumps(call.arguments)})
        events: list[Json] = [{"type": "response.output_item.done", "item": item} for item in items]
        events.append({"type": "response.completed", "response": {"id": "scripted"}})
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def set_up(rig: Rig, url: str) -> dict[str, Runtime]:
    rig.commit_all()
    rig.env |= {"TROUPE_BASE_URL": url, "PI_OFFLINE": "1"}
    pi_models = rig.folder / "user/.pi/agent/models.json"
    pi_models.parent.mkdir(parents=True)
    models = [{"id": "scripted", "contextWindow": 10**6}]
    provider = {"api": "openai-completions", "baseUrl": url, "apiKey": "none", "models": models}
    pi_models.write_text(json.dumps({"providers": {"bench": provider}}))
    codex_settings = [f"model_providers.bench={{name='bench',base_url='{url}'}}", "model_provider='bench'"]
    # These would wait for the network.
    codex_settings += [f"features.{name}=false" for name in ("apps", "plugins")]
    codex_settings += ["analytics.enabled=false", "otel.metrics_exporter='none'"]
    codex = ["codex", "exec", "--sandbox", "workspace-write", "--model", "scripted"]
    codex += [f"--config={setting}" for setting in codex_settings]
    troupe = [str(rig.binary), "run", "--max-steps", "1000", *LARGE_BUDGET, *LARGE_WINDOW]
    return {
        "pi": Runtime(["pi", "--model", "bench/scripted", "--print"], "bash", "command", {}),
        "Codex CLI": Runtime(codex, "exec_command", "cmd", {"yield_time_ms": 30_000}),
        "troupe": Runtime(troupe, "shell", "command", {"read_only": True}),
    }


def family(process: Path) -> Iterator[Path]:
    yield process
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from family(Path("/proc", child))


def usage(pid: int) -> tuple[float, float]:
    """The seconds of CPU of a process and its descendants, and the sum of their peak sizes in MB."""
    ticks = 0
    kilobytes = 0
    for process in family(Path("/proc", str(pid))):
        ticks += sum(map(int, (process / "stat").read_text().rsplit(")", 1)[1].split()[11:15]))
        kilobytes += sum(map(int, re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())))
    return ticks / os.sysconf("SC_CLK_TCK"), kilobytes * 1024 / 1e6


@dataclass(frozen=True)
class Turn:
    start_ms: float
    step_ms: float
    cpu_seconds: float
    peak_mb: float


def turn(rig: Rig, model: PeerModel, runtime: Runtime, steps: list[list[Call]], expected: list[str]) -> Turn:
    script = Steps(len(steps), lambda step: steps[step - 1])
    used = []

    def measure_at_the_end(request: Request) -> str | Sequence[Call]:
        if script.taken == len(steps):
            used.append(usage(process.child.pid))
        return script(request)

    model.play(measure_at_the_end)
    process = rig.spawn("peer", [*runtime.command, "Go."], rig.workspace, {})
    done = rig.succeed(process)
    require(all(text.encode() in model.last_body for text in expected), f"{runtime.command[0]} skipped a call")
    gaps = [later.arrived - earlier.answered for earlier, later in pairwise(model.exchanges)]
    return Turn(1000 * (model.exchanges[0].arrived - done.started), 1000 * median(gaps), *used[0])


def figures(rig: Rig, model: PeerModel, runtime: Runtime) -> dict[str, float]:
    # The shell works out what each prints, so that a call which was only sent back does not pass for one that ran.
    echoes = [[runtime.call(f"echo step-$(({n})).")] for n in range(STEPS)]
    sleeps = [runtime.call(f"sleep 0.5; echo slept-$(({n})).", overlaps=True) for n in range(10)]
    flood = runtime.call(f"yes a line of a long log | head -c {FLOOD_BYTES}; echo end-$((1)).", overlaps=True)
    counting = turn(rig, model, runtime, echoes, [f"step-{n}." for n in range(STEPS)])
    return {
        "Start, ms": counting.start_ms,
        "Step, ms": counting.step_ms,
        f"CPU for {STEPS} steps, s": counting.cpu_seconds,
        "Peak memory, MB": counting.peak_mb,
        "Ten calls of 0.5 s, ms": turn(rig, model, runtime, [sleeps], [f"slept-{n}." for n in range(10)]).step_ms,
        "Memory under 200 MB of output, MB": turn(rig, model, runtime, [[flood]], ["end-1."]).peak_mb,
    }


def compare(binary: Path, rounds: int) -> None:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with open_rig(binary) as rig:
        model = PeerModel("127.0.0.1")
        runtimes = set_up(rig, model.url)
        for runtime in runtimes.values():
            # A first start fills caches.
            turn(rig, model, runtime, [[runtime.call("true")]], [])
        for _ in range(rounds):
            for name, runtime in runtimes.items():
                for label, value in figures(rig, model, runtime).items():
                    results[label][name].append(value)
    print(f"{'':<36}" + "".join(f"{name:>12}" for name in [*runtimes, "÷ best"]))
    for label, values in results.items():
        *peers, ours = (median(values[name]) for name in runtimes)
        print(f"{label:<36}" + "".join(f"{value:>12,.2f}" for value in [*peers, ours, ours / min(peers)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of this many")
    options = parser.parse_args()
    if missing := [name for name in ("pi", "codex", "unshare", "ip") if not shutil.which(name)]:
        parser.error(f"{missing[0]} is not on PATH; see --help")
    if os.environ.get("BENCH_ISOLATED") is None:
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"BENCH_ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    try:
        compare(options.binary, options.rounds)
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")


if __name__ == "__main__":
    main()
