"""A small project for teams to fight over: its files, its check, and the commands that do its tasks.

Each line is a name. The check is that no name is in the `.defs` files twice, and that they hold every name in the
`.uses` files. Every command is safe to repeat, wherever a kill cut it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

DEFS = "main.defs"
USES = "main.uses"
WRONG = "wrong.uses"
CONTESTED = "contested"
CHECK = "sh check.sh"

SCRIPTS = {
    # The pause leaves room for the files to change during a check.
    "check.sh": """sleep 0.01
exec awk 'FILENAME ~ /defs$/ { if (defined[$0]++) { print "twice: " $0; bad = 1 }; next }
!($0 in defined) { print "undefined: " $0; bad = 1 }
END { exit bad }' *.defs *.uses
""",
    # Repeats are dropped only inside a conflict, so that a line which troupe doubled stays doubled.
    "settle.awk": """/^<<<<<<</ { inside = 1; split("", seen); next }
/^[|][|][|][|][|][|][|]/ { base = 1; next }
/^=======/ { base = 0; next }
/^>>>>>>>/ { inside = 0; next }
!base && !(inside && seen[$0]++)
""",
}


class Kind(Enum):
    # Adds to its own region of both shared files, which merges cleanly.
    REGION = auto()
    # Adds to the end of a shared file, which conflicts.
    TAIL = auto()
    # The same, and at first it also uses a name that nothing defines.
    CARELESS = auto()
    # Defines the same name as another, in a file of its own. Only a check of the two together shows the clash.
    CLAIM = auto()


def rewrite(command: str, file: str) -> str:
    # `sed -i` would leave a file with a random name behind when killed.
    return f"{command} {file} > next.tmp && mv next.tmp {file}"


SETTLE = " && ".join(rewrite("awk -f settle.awk", file) for file in (DEFS, USES))


@dataclass(frozen=True)
class Task:
    name: str
    kind: Kind

    def own_files(self) -> dict[str, str]:
        """Several that need each other, so that a landing lasts long enough to be cut, and then fails the check."""
        parts = [f"{self.name}-{n}" for n in range(3)]
        uses = {f"{self.name}.uses": "".join(f"{part}\n" for part in parts)}
        return uses | {f"{part}.defs": f"{part}\n" for part in parts}

    def shared_lines(self) -> list[str]:
        """What it adds to each of the shared files."""
        return [] if self.kind is Kind.CLAIM else [self.name]

    def claim_file(self) -> str:
        return f"{self.name}.defs"

    def write(self) -> str:
        steps = [f"printf '{text}' > {file}" for file, text in self.own_files().items()]
        if self.kind is Kind.CLAIM:
            steps.append(f"echo {CONTESTED} > {self.claim_file()}")
        else:
            steps.append(self.add(DEFS, f"/^region-{self.name}-2$/"))
            steps.append(self.add(USES, f"/^region-{self.name}-2$/" if self.kind is Kind.REGION else "$"))
        if self.kind is Kind.CARELESS:
            steps.append(f"echo nowhere > {WRONG}")
        return " && ".join(steps)

    def add(self, file: str, address: str) -> str:
        edit = rewrite(f"sed '{address}a {self.name}'", file)
        return f"(grep -qx {self.name} {file} || ({edit}))"

    def mend(self) -> str:
        """Mends only its own fault, so that an edit which troupe lost stays lost."""
        return f"echo {self.name} > {self.claim_file()}" if self.kind is Kind.CLAIM else f"rm -f {WRONG}"


def first_lines(tasks: Sequence[Task]) -> list[str]:
    return [f"region-{task.name}-{n}" for task in tasks for n in range(7)]


def create(workspace: Path, tasks: Sequence[Task]) -> None:
    shared = "".join(f"{line}\n" for line in first_lines(tasks))
    for file, text in (SCRIPTS | {DEFS: shared, USES: shared}).items():
        (workspace / file).write_text(text)


def check_faults(files: Mapping[str, str]) -> list[str]:
    """What the check would say of these files."""

    def names(suffix: str) -> list[str]:
        return [line for file, text in files.items() if file.endswith(suffix) for line in text.splitlines()]

    defined = Counter(names(".defs"))
    twice = [f"twice: {name}" for name, count in defined.items() if count > 1]
    return twice + [f"undefined: {name}" for name in names(".uses") if name not in defined]
