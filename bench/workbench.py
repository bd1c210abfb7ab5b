"""What open pages cost an agent."""

import re
import selectors
import socket
import statistics
import threading
import time
from collections.abc import Iterator

from figures import LARGE_BUDGET, LARGE_WINDOW, Figure, Sizes, Steps
from model import Call, shell
from rig import Rig, require

STREAMS = 100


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


def streams(rig: Rig, sizes: Sizes) -> Iterator[Figure]:
    server = rig.start("serve", "--port", "0")
    while not (address := re.search(r":(\d+)/\?token=(\w+)\s", server.stdout.read_text())):
        require(not server.ends_within(0.05), "the server did not start")
    port, token, steps = int(address[1]), address[2], 3 * sizes.short_steps
    pairs = [[step_time(rig, port, token, count, steps) for count in (0, STREAMS)] for _ in range(3)]
    for label, times in zip(("no stream", f"{STREAMS} streams"), zip(*pairs, strict=True), strict=True):
        yield Figure(f"mean step with {label}", 1000 * statistics.median(times), "ms")
