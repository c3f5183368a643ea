"""Real processes on loopback. They are slow to start, so each group runs all the scenarios of `ranks.py`."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


@pytest.mark.parametrize(
    ("start", "devices", "nodes"),
    [(start, devices, 1) for start in ("popen", "spawn", "fork") for devices in (2, 3)] + [("popen", 1, 2)],
)
def test_ranks(start, devices, nodes, tmp_path):
    """Lightning's names for these ways to start are ddp, ddp_spawn and ddp_fork."""
    if start == "fork" and sys.platform != "linux":
        pytest.skip("Forking is safe only on Linux.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    command = [sys.executable, "-m", "tests.datamodules.ranks", start, str(devices), str(nodes)]
    with open(log := tmp_path / "output.txt", "w") as output:
        group = [
            psutil.Popen(command, env=environment | {"NODE_RANK": str(node)}, stdout=output, stderr=subprocess.STDOUT)
            for node in range(nodes)
        ]
        running = psutil.wait_procs(group, timeout=150)[1]
        for process in [member for leader in running for member in (*leader.children(recursive=True), leader)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    print(log.read_text())
    assert [process.wait() for process in group] == [0] * nodes
