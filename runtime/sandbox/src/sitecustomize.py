"""Points editable installs at troupe's private copy of the project, which could not keep the project's path."""

import importlib.machinery
import importlib.util
import os
import sys


def moved(path: str) -> str:
    old = os.environ["TROUPE_MOVED_FROM"]
    if path == old or path.startswith(old + "/"):
        return os.environ["TROUPE_MOVED_TO"] + path[len(old) :]
    return path


def redirect() -> None:
    sys.path[:] = map(moved, sys.path)
    # setuptools installs a finder, with a table from each package to its folder.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            folders = getattr(module, "MAPPING", {})
            for package in folders:
                folders[package] = moved(folders[package])
            for portions in getattr(module, "NAMESPACES", {}).values():
                portions[:] = map(moved, portions)


def run_shadowed() -> None:
    """Runs the module of this name that Python would otherwise have found."""
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "TROUPE_MOVED_FROM" in os.environ:
    redirect()
run_shadowed()
