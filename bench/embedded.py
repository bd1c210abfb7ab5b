#!/usr/bin/env python3
"""Times how fast models read and write through troupe, such as `local:MODEL.gguf` beside `ollama:NAME`.

Times are from the run's log. Reading is the wait for the first word of a long prompt, less that of a short one, which
leaves out loading. Memory is troupe's own peak, so it does not count a server's.
"""

import argparse
import os
import statistics
import subprocess
import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from rig import executable, json_lines, require
from solve import scratch

ROOT = Path(__file__).parent.parent
TOKENS = 128


@dataclass(frozen=True)
class Reply:
    read: int
    written: int
    waited: float
    writing: float
    megabytes: float


def ask(binary: Path, model: str, prompt: str, tokens: int) -> Reply:
    settings = [f"model.max_output_tokens={tokens}", "model.params.temperature=0", "model.context_window=8192"]
    flags = [word for setting in settings for word in ("-c", setting)]
    # The first words differ, so that no server has the prompt in its cache.
    command = [str(binary), "run", "--json", "--mode", "qa", "--model", model, *flags, f"({uuid.uuid4()}) {prompt}"]
    with scratch() as folder:
        env = {**os.environ, "TROUPE_HOME": str(folder / "home")}
        with (folder / "out").open("wb") as out:
            child = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=subprocess.DEVNULL)
        usage = os.wait4(child.pid, 0)[2]
        events = json_lines((folder / "out").read_text("utf-8"))
    first = {event["type"]: event for event in reversed(events)}
    require("assistant/message" in first, f"{model} gave no reply")
    message = first["assistant/message"]
    asked, began, ended = (
        datetime.fromisoformat(event["time"]).timestamp()
        for event in (first["model/request"], first.get("assistant/chunk", message), message)
    )
    counts = message["data"]["usage"]
    return Reply(counts["inputTokens"], counts["outputTokens"], began - asked, ended - began, usage.ru_maxrss / 1000)


def measure(binary: Path, model: str, characters: int) -> dict[str, float]:
    manual = "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("docs/[s-z]*.md")))
    code = (ROOT / "bench/invariants.py").read_text("utf-8")[:1200]
    prose = ask(binary, model, "Write a long story about a lighthouse keeper.", TOKENS)
    edit = ask(binary, model, f"Give this again in full, with `require` renamed to `expect`:\n{code}", TOKENS)
    long = ask(binary, model, f"{manual[:characters]}\nSum that up.", 2)
    return {
        "reading": (long.read - prose.read) / (long.waited - prose.waited),
        "writing prose": (prose.written - 1) / prose.writing,
        "writing an edit": (edit.written - 1) / edit.writing,
        "prompt tokens": long.read,
        "MB": long.megabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--characters", type=int, default=4000, help="of the long prompt")
    options = parser.parse_args()
    rounds: dict[str, list[dict[str, float]]] = {model: [] for model in options.models}
    for model in options.models:
        ask(options.binary, model, "Hello.", 1)
    for _ in range(options.rounds):
        for model in options.models:
            rounds[model].append(measure(options.binary, model, options.characters))
    for model, measured in rounds.items():
        medians = {name: statistics.median(each[name] for each in measured) for name in measured[0]}
        print(f"{model}, in tokens a second:", ", ".join(f"{name} {value:.1f}" for name, value in medians.items()))


if __name__ == "__main__":
    main()
