"""Four CPU devices, and two processes, against one device.

JAX fixes its devices when it starts, so the checks in `on_devices.py` run in fresh processes.
"""

import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("on_devices.py")


def start(*arguments):
    command = [sys.executable, "-W", "error", SCRIPT, *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(SCRIPT.parents[1])}
    return subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(*processes):
    try:
        for process in processes:
            output, _ = process.communicate(timeout=900)
            assert process.returncode == 0, output
            assert "all equal" in output
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.parametrize("check", ["rows", "lanes"])
def test_on_four_devices(check):
    finish(start(check))


def test_across_two_processes():
    try:
        address = socket.gethostbyname(socket.gethostname())
    except socket.gaierror:
        address = None
    if not (address and ipaddress.ip_address(address).is_loopback):
        pytest.skip("the hostname does not resolve to loopback, which collectives would listen on")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(*(start("processes", port, process) for process in range(2)))
