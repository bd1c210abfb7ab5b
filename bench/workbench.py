"""What open pages cost the server, and an agent."""

import http.client
import os
import re
import selectors
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from figures import LARGE_BUDGET, LARGE_WINDOW, Figure, Sizes, Steps
from model import Call, shell
from rig import Process, Rig, require
from storage import fill_home

STREAMS = 100
IDLE_SECONDS = 10


def drain(streams: list[socket.socket], stop: threading.Event, received: list[int]) -> None:
    with selectors.DefaultSelector() as selector:
        for n, stream in enumerate(streams):
            selector.register(stream, selectors.EVENT_READ, n)
        while not stop.wait(0.1):
            for key, _ in selector.select(0):
                received[key.data] += len(streams[key.data].recv(1 << 20))


def step_time(rig: Rig, port: int, token: str, count: int, steps: int) -> float:
    """The mean step of a new turn in the last session, while `count` streams follow it."""
    rig.model.play(lambda _: "Ready.")
    rig.run("run", "Begin.")
    session = rig.events()[0]["session"]
    request = f"GET /api/sessions/{session}/events HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
    request += f"Authorization: Bearer {token}\r\nAccept: text/event-stream\r\n\r\n"
    streams = [socket.create_connection(("127.0.0.1", port)) for _ in range(count)]
    for stream in streams:
        stream.sendall(request.encode())
    stop, received, moments = threading.Event(), [0] * count, []
    reader = threading.Thread(target=drain, args=(streams, stop, received), daemon=True)
    reader.start()

    def calls(step: int) -> list[Call]:
        moments.append(time.perf_counter())
        return [shell(f"echo {step}")]

    rig.model.play(Steps(steps, calls))
    rig.run("run", "--session", "last", "Count.", "--max-steps", str(steps), *LARGE_BUDGET, *LARGE_WINDOW)
    time.sleep(1)
    stop.set()
    reader.join()
    for stream in streams:
        stream.close()
    require(all(size > 100 * steps for size in received), "a stream did not follow the session")
    return (moments[-1] - moments[0]) / (steps - 1)


def serve(rig: Rig, *settings: str) -> tuple[Process, int, str]:
    """The server, its port and its token."""
    server = rig.start("serve", "--port", "0", *settings)
    while not (address := re.search(r":(\d+)/\?token=(\w+)\s", server.stdout.read_text())):
        require(not server.ends_within(0.05), "the server did not start")
    return server, int(address[1]), address[2]


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def pages(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    fill_home(rig, sizes.runs)
    rig.commit_all()
    rig.run("run", "One more.", "--mode", "qa")
    session = rig.events()[0]["session"]
    server, port, token = serve(rig)

    def milliseconds(path: str) -> float:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        began = time.perf_counter()
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        require(response.status == 200 and response.read(), f"{path} gave {response.status}")
        connection.close()
        return 1000 * (time.perf_counter() - began)

    yield Figure(f"the first page, {sizes.runs:,} runs", milliseconds("/"), "ms")
    paths = ["/", "/inbox", "/teams", "/repository", "/automations", "/settings"]
    paths += [f"/s/{session}{view}" for view in ("", "/review", "/trace", "/request/1")]
    times = {path: statistics.median(milliseconds(path) for _ in range(sizes.repeats)) for path in paths}
    slowest = max(times, key=times.__getitem__)
    yield Figure(f"the slowest page after that, {slowest.replace(session, 'ID')}", times[slowest], "ms")
    yield Figure("/api/status", statistics.median(milliseconds("/api/status") for _ in range(sizes.repeats)), "ms")
    with socket.create_connection(("127.0.0.1", port)) as live:
        live.sendall(
            f"GET /live?session={session}&from=0 HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            f"Origin: http://127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        require(b" 101 " in live.recv(4096), "the page's socket was refused")
        time.sleep(1)
        before = cpu_seconds(server)
        time.sleep(IDLE_SECONDS)
        yield Figure("an idle chat page", 100 * (cpu_seconds(server) - before) / IDLE_SECONDS, "% of a core")


def streams(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    _, port, token = serve(rig)
    steps = 3 * sizes.short_steps
    pairs = [[step_time(rig, port, token, count, steps) for count in (0, STREAMS)] for _ in range(3)]
    for label, times in zip(("no stream", f"{STREAMS} streams"), zip(*pairs, strict=True), strict=True):
        yield Figure(f"mean step with {label}", 1000 * statistics.median(times), "ms")
