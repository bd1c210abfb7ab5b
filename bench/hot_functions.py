#!/usr/bin/env python3
"""Prints the functions that a short session and a small team run, for the linker to put side by side.

The program must have its symbols. Needs valgrind.
"""

import argparse
import re
import sys

from figures import Steps
from model import Call, Reply, Request, shell
from rig import Failure, Rig, executable, open_rig

READ = Call("read_file", {"path": "notes.txt"})


def trace(rig: Rig, *arguments: str) -> list[str]:
    record = rig.folder / "calls"
    callgrind = ["valgrind", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]
    command = [*callgrind, f"--callgrind-out-file={record}.%p", str(rig.binary), *arguments]
    process = rig.spawn("traced", command, rig.workspace, {})
    rig.succeed(process)
    calls = record.with_suffix(f".{process.child.pid}").read_text(errors="replace")
    return re.findall(r"^fn=([^'\n]+)", calls, re.MULTILINE)


def read_and_answer(request: Request) -> Reply:
    return "Read." if request.texts("tool") else [READ]


def hot_functions(rig: Rig) -> list[str]:
    (rig.workspace / "notes.txt").write_text("A note.\n")
    rig.commit_all()
    steps = [[shell("echo one")], [shell("seq 1000000")], [READ, Call("grep", {"pattern": "note"})]]
    rig.model.play(Steps(len(steps), lambda step: steps[step - 1]))
    functions = trace(rig, "run", "Look around.")

    rig.model.play(read_and_answer)
    tasks = [{"id": f"t{n}", "member": "reader", "prompt": "Read the notes."} for n in range(4)]
    team = rig.team_file('goal = "Read."\n[members.reader]\nmode = "research"\n', tasks)
    return functions + trace(rig, "team", "run", team)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    try:
        with open_rig(parser.parse_args().binary) as rig:
            print(*dict.fromkeys(hot_functions(rig)), sep="\n")
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")


if __name__ == "__main__":
    main()
