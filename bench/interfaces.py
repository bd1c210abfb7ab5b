"""What a turn costs through each front end, in a short session and in one ten times as long."""

import fcntl
import http.client
import json
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from statistics import median

from figures import Figure, Sizes, Steps, verify_results
from model import Json, shell
from rig import Rig, require
from turns import gaps_ms
from workbench import serve

SETTINGS = "modes.coding.max_steps = 100_000\nbudget.tokens = 100_000_000_000\nmodel.context_window = 1_000_000\n"
PATIENCE_SECONDS = 300

# Runs one turn until the model has been asked this many times, and says when the prompt was handed over.
FrontEnd = Callable[[Rig, int], float]


def wait_for_turn(rig: Rig, requests: int) -> None:
    deadline = time.perf_counter() + PATIENCE_SECONDS
    # Listing runs would take time from the steps, so it waits for the last request.
    while (
        len(rig.model.exchanges) < requests or json.loads(rig.run("sessions", "--json").stdout)[0]["status"] != "done"
    ):
        require(time.perf_counter() < deadline, "the turn did not end")
        time.sleep(0.05)


def command_line(rig: Rig, requests: int) -> float:
    return rig.run("run", "Count.").started


def as_a_library(rig: Rig, requests: int) -> float:
    program = rig.binary.parent / "examples/ask"
    require(program.exists(), f"there is no {program}; build it with `cargo build --release --example ask`")
    return rig.succeed(rig.spawn("ask", [str(program), "Count."], rig.workspace, {})).started


def over_http(rig: Rig, requests: int) -> float:
    server, port, token = serve(rig)
    connection = http.client.HTTPConnection("127.0.0.1", port)
    sent = time.perf_counter()
    connection.request("POST", "/api/sessions", json.dumps({"prompt": "Count."}), {"Authorization": f"Bearer {token}"})
    require(connection.getresponse().status < 300, "the server refused the prompt")
    wait_for_turn(rig, requests)
    server.child.terminate()
    server.finish()
    return sent


def in_an_editor(rig: Rig, requests: int) -> float:
    command = [str(rig.binary), "acp"]
    with subprocess.Popen(command, env=rig.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

        def ask(method: str, parameters: Json) -> Json:
            assert agent.stdin and agent.stdout
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}
            print(json.dumps(request), file=agent.stdin, flush=True)
            reply: Json = next(message for message in map(json.loads, agent.stdout) if message.get("id") == method)
            require("result" in reply, f"{method} gave {reply}")
            return reply

        ask("initialize", {"protocolVersion": 1})
        sent = time.perf_counter()
        session = ask("session/new", {"cwd": str(rig.workspace), "mcpServers": []})["result"]["sessionId"]
        ask("session/prompt", {"sessionId": session, "prompt": [{"type": "text", "text": "Count."}]})
    return sent


def in_a_terminal(rig: Rig, requests: int) -> float:
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    command = ["setsid", "--ctty", "--wait", str(rig.binary), "ui"]
    env = rig.env | {"TERM": "xterm-256color"}

    def act_as_terminal() -> None:
        # Reading fails once the program has gone.
        with suppress(OSError):
            while output := os.read(ours, 1 << 16):
                os.write(ours, b"\x1b[1;1R" * output.count(b"\x1b[6n") + b"\x1b[?62c" * output.count(b"\x1b[c"))

    with subprocess.Popen(command, cwd=rig.workspace, env=env, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        threading.Thread(target=act_as_terminal, daemon=True).start()
        for keys in (b"Count.", b"\r"):
            # Keys that come together are taken for a paste.
            time.sleep(0.5)
            sent = time.perf_counter()
            os.write(ours, keys)
        wait_for_turn(rig, requests)
        os.write(ours, b"\x04")
    os.close(ours)
    return sent


FRONT_ENDS: dict[str, FrontEnd] = {
    "command line": command_line,
    "terminal UI": in_a_terminal,
    "HTTP": over_http,
    "ACP": in_an_editor,
    "library": as_a_library,
}


def interfaces(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    rig.commit_all()
    rig.run("run", "Fill the caches.")
    (rig.home / "config.toml").write_text(SETTINGS)
    for name, front_end in FRONT_ENDS.items():
        starts = []
        for steps in (1, 1, 1, sizes.short_steps, sizes.long_steps):
            rig.model.play(Steps(steps, lambda step: [shell(f"echo step-{step}.")]))
            sent = front_end(rig, steps + 1)
            starts.append(1000 * (rig.model.exchanges[0].arrived - sent))
            if steps > 1:
                yield Figure(f"{name}: median of {steps:,} steps", median(gaps_ms(rig)), "ms")
            verify_results(rig, [f"step-{step}." for step in range(1, steps + 1)])
        yield Figure(f"{name}: prompt to first request", median(starts), "ms")
