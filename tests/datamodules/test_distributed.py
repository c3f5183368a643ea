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
    command = ["tests.datamodules.ranks", start, str(devices), str(nodes)]
    launch(command, [{"NODE_RANK": str(node)} for node in range(nodes)], tmp_path)


def test_other_launchers(tmp_path):
    """Started as torchrun starts them."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test"}
    launch(["tests.datamodules.launchers"], [shared | {"RANK": r, "LOCAL_RANK": r} for r in "01"], tmp_path)


def launch(module, variables, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    with open(log := folder / "output.txt", "w") as output:
        group = [
            psutil.Popen(
                [sys.executable, "-m", *module], env=environment | own, stdout=output, stderr=subprocess.STDOUT
            )
            for own in variables
        ]
        running = psutil.wait_procs(group, timeout=150)[1]
        for process in [member for leader in running for member in (*leader.children(recursive=True), leader)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    print(log.read_text())
    assert [process.wait() for process in group] == [0] * len(variables)
