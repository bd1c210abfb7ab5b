#!/usr/bin/env python3
"""Measures what troupe itself costs, against a scripted model that answers at once. Use a release build.

CPU is user plus system time, of troupe and the children that it waited for. RSS is that of the troupe process.
Scratch files go under $TMPDIR, or /var/tmp.
"""

import argparse
import sys

import batches
import crowd
import interfaces
import knowledge
import repository
import scaling
import scripts
import storage
import turns
import workbench
import workers
import writers
from figures import SMALL, Benchmark, Sizes
from rig import Failure, executable, open_rig

BENCHMARKS: dict[str, Benchmark] = {
    "start": turns.start,
    "step": turns.step,
    "interfaces": interfaces.interfaces,
    "file-tools": scaling.file_tools,
    "history": scaling.history,
    "parallel": turns.parallel,
    "flood": turns.flood,
    "long-task": turns.long_task,
    "log-size": storage.log_size,
    "resume": storage.resume,
    "many-runs": storage.many_runs,
    "checkpoint": repository.checkpoint,
    "grep": repository.grep,
    "writers": writers.writers,
    "small-task": writers.small_task,
    "batches": batches.batches,
    "team": crowd.team,
    "script-filter": scripts.filtering,
    "script-read": scripts.inner_read,
    "workflow": scripts.workflow,
    "knowledge": knowledge.knowledge,
    "streams": workbench.streams,
    "pages": workbench.pages,
    "remote-task": workers.overhead,
    "remote-crowd": workers.scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the troupe binary")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which only show that the benchmarks work")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    names, failed = options.names or list(BENCHMARKS), 0
    for name in names:
        try:
            with open_rig(options.binary) as rig:
                for figure in BENCHMARKS[name](rig, SMALL if options.small else Sizes()):
                    digits = 0 if figure.value >= 100 else 1 if figure.value >= 10 else 2
                    print(f"{name:<13} {figure.label:<48} {figure.value:>9,.{digits}f} {figure.unit}", flush=True)
        except Failure as failure:
            failed += 1
            print(f"{name:<13} FAILED: {failure}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
