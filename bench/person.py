"""Someone who edits the project while teams work on it, and never breaks its check."""

import os
import random
import threading
from pathlib import Path

from project import DEFS, USES

# The person tires at last, so that even a slow build gets its work in.
MOST_EDITS = 60


class Person:
    def __init__(self, workspace: Path, dice: random.Random) -> None:
        self.workspace = workspace
        self.dice = dice
        self.lock = threading.Lock()
        self.edits = 0
        self.lines: dict[str, list[str]] = {DEFS: [], USES: []}
        self.files: dict[str, str] = {}
        # The lines whose file was replaced while the person had it open, which helps to explain a loss.
        self.raced: list[str] = []

    def work(self, stop: threading.Event) -> None:
        while self.edits < MOST_EDITS and not stop.wait(self.pause()):
            self.edit()

    def pause(self) -> float:
        return self.dice.uniform(0.02, 0.15) if self.dice.random() < 0.7 else self.dice.uniform(0.15, 0.6)

    def edit(self) -> None:
        with self.lock:
            self.edits += 1
            name = f"person-{self.edits}"
            unused = self.lines[DEFS][len(self.lines[USES]) :]
            roll = self.dice.random()
            if roll < 0.25:
                self.files[f"{name}.txt"] = f"{name}\n"
                (self.workspace / f"{name}.txt").write_text(f"{name}\n")
            elif roll < 0.6 and unused:
                self.append(USES, unused[0])
            else:
                self.append(DEFS, name)

    def append(self, file: str, line: str) -> None:
        path = self.workspace / file
        with path.open("ab", buffering=0) as opened:
            opened.write(f"{line}\n".encode())
            written = os.fstat(opened.fileno())
        self.lines[file].append(line)
        if not path.exists() or not os.path.samestat(written, path.stat()):
            self.raced.append(f"{line} in {file}")
