"""A real Temporal server, a store and workers, around a rig. `temporal` and `weed` must be on PATH."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence

from rig import Process, Rig, require

S3_KEYS = {"AWS_ACCESS_KEY_ID": "troupe", "AWS_SECRET_ACCESS_KEY": "s3-secret"}
S3_PORTS = ["master.port", "volume.port", "filer.port", "s3.port"]
PATIENCE = 60


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def wait_until(reached: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not reached():
        require(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(0.1)


class Cluster:
    """The servers listen on `host`. The store is a folder until `start_s3`."""

    def __init__(self, rig: Rig, host: str = "127.0.0.1") -> None:
        self.rig = rig
        self.host = host
        (self.port,) = free_ports(1)
        self.folder = rig.folder / "store"
        self.store = str(self.folder)
        for name in ("store", "tmp"):
            (rig.folder / name).mkdir()
        rig.env["TMPDIR"] = str(rig.folder / "tmp")
        self.temporal = self.start_temporal()

    def settings(self) -> list[str]:
        return ["-c", f"workers.temporal={self.host}:{self.port}", "-c", f"workers.store={self.store}"]

    def succeeds(self, command: Sequence[str]) -> bool:
        return subprocess.run(command, env=self.rig.env, capture_output=True, check=False).returncode == 0

    def start_temporal(self) -> Process:
        # Its parts reach each other on loopback, so it cannot listen on another address alone.
        listens = self.host if self.host == "127.0.0.1" else "0.0.0.0"
        command = ["temporal", "server", "start-dev", "--headless", "--ip", listens, "--port", str(self.port)]
        command += ["--db-filename", str(self.rig.folder / "temporal.db")]
        server = self.rig.spawn("temporal", command, self.folder, {"TEMPORAL_VERSION_CHECK_DISABLED": "1"})
        describe = ["temporal", "operator", "namespace", "describe", "-n", "default"]
        wait_until(lambda: self.succeeds([*describe, "--address", f"{self.host}:{self.port}"]), "Temporal")
        return server

    def start_s3(self) -> None:
        names = S3_PORTS + [f"{name}.grpc" for name in S3_PORTS]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        endpoint = f"http://{self.host}:{ports['s3.port']}"
        self.rig.env |= S3_KEYS | {"AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true"}
        command = ["weed", "server", "-dir=.", f"-ip={self.host}", "-s3", "-s3.port.iceberg=0"]
        command += ["-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=64"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        self.rig.spawn("weed", [*command, *(f"-{name}={port}" for name, port in ports.items())], self.folder, {})
        put = ["curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", ":".join(S3_KEYS.values()), "-X", "PUT"]
        put += ["-H", "x-amz-content-sha256:UNSIGNED-PAYLOAD"]
        wait_until(lambda: self.succeeds([*put, f"{endpoint}/bucket"]), "the bucket")
        wait_until(lambda: self.succeeds([*put, "-d", "x", f"{endpoint}/bucket/ready"]), "the S3 server")
        self.store = "s3://bucket/teams"

    def start_worker(self, name: str, slots: int, launcher: Sequence[str] = ()) -> Process:
        """Does not wait for it. It has a home of its own."""
        own = ["-c", f"workers.name={name}", "-c", f"workers.slots={slots}"]
        command = [*launcher, str(self.rig.binary), "worker", *self.settings(), *own]
        return self.rig.spawn(name, command, self.rig.folder / "user", {"TROUPE_HOME": str(self.rig.folder / name)})

    def ready_worker(self, name: str, slots: int) -> Process:
        worker = self.start_worker(name, slots)
        wait_until(lambda: "takes jobs" in worker.stderr.read_text(), f"worker {name}")
        return worker
