"""What a large knowledge base costs. Needs the default features, and downloads the default model once."""

import json
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, Sizes
from rig import Rig, require

MODEL = "troupe/models/sentence-transformers--paraphrase-multilingual-MiniLM-L12-v2"
WORDS_A_PASSAGE = 70
WORDS_A_QUERY = 8


def set_layers(real: Path, copy: Path, layers: int) -> None:
    config = json.loads((real / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers}))


def queries(rig: Rig, notes: list[str]) -> Iterator[tuple[float, bool]]:
    """Asks one process for each note by its text: how long that took, and whether the note came first."""
    command = [str(rig.binary), "kb", "search", "large", "-", "--json"]
    with subprocess.Popen(command, env=rig.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as search:
        assert search.stdin and search.stdout
        for note in notes:
            began = time.perf_counter()
            print(note, file=search.stdin, flush=True)
            hits = json.loads(search.stdout.readline())
            yield time.perf_counter() - began, hits[0]["text"].strip() == note


def knowledge(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    rig.env |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    rig.env["XDG_CACHE_HOME"] = str(cache)
    pick = random.Random(1)
    # The manual's words, as often as it uses them.
    pages = sorted(Path(__file__).parent.parent.glob("docs/*.md"))
    words = [word for page in pages for word in re.findall(r"\b[a-z]+\b", page.read_text())]
    notes = [" ".join(pick.choices(words, k=WORDS_A_PASSAGE)) for _ in range(sizes.chunks)]
    for n, note in enumerate(notes):
        folder = rig.workspace / f"part{n % 10}"
        folder.mkdir(exist_ok=True)
        (folder / f"{n}.txt").write_text(note)
    rig.run("kb", "add", "first", "part0/0.txt")
    # The base is filled with one layer of the model, which takes minutes less. Queries pay for all twelve.
    real, copy = cache / MODEL, rig.folder / "model"
    copy.mkdir()
    for name in ("model.safetensors", "tokenizer.json", "sentence_bert_config.json"):
        (copy / name).symlink_to(real / name)
    set_layers(real, copy, 1)
    rig.run("kb", "add", "tenth", "part0", "--model", str(copy))
    yield Figure(f"adding {sizes.chunks // 10:,} unchanged files", rig.run("kb", "add", "tenth", "part0").seconds, "s")
    rig.run("kb", "add", "large", ".", "--model", str(copy))
    require(all(found for _, found in queries(rig, pick.choices(notes, k=20))), "a note was not found by its text")
    set_layers(real, copy, 12)
    questions = [" ".join(pick.sample(note.split(), WORDS_A_QUERY)) for note in pick.choices(notes, k=200)]
    times = [seconds for seconds, _ in queries(rig, questions)]
    yield Figure(f"warm query over {sizes.chunks:,} passages", 1000 * statistics.median(times[100:]), "ms")
