import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.processes import assert_ended, outside_sockets

DRIVER = """
import os, signal, sys, time
import ray
from sbridge.cluster.connect import connect

@ray.remote
class Busy:
    def ready(self): pass
    def spin(self):
        while True: pass

before = dict(os.environ), signal.getsignal(signal.SIGTERM), sys.executable
try:
    with connect("local"):
        actor = Busy.remote()
        ray.get(actor.ready.remote(), timeout=60)
        busy = actor.spin.remote()
        print(os.environ["RAY_TMPDIR"], flush=True)
        ray.get(busy)
except KeyboardInterrupt:
    changed = {k for k, _ in set(before[0].items()) ^ set(os.environ.items())}
    print(changed - {"RAY_CLIENT_MODE", "PYTHONBREAKPOINT"}, ray.is_initialized(),
          before[1:] == (signal.getsignal(signal.SIGTERM), sys.executable))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_local_ray_is_private_and_leaves_nothing(tmp_path, ending):
    awkward = tmp_path / ("a long name with spaces " * 5).strip()
    awkward.mkdir()
    (awkward / "env").symlink_to(sys.prefix)
    environment = {"TMPDIR": str(awkward), "HOME": str(awkward), "RAY_ADDRESS": "127.0.0.1:1"}
    with subprocess.Popen(
        [awkward / "env/bin/python", "-c", DRIVER],
        env=os.environ | environment,
        cwd=awkward,
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:
        folder = Path(driver.stdout.readline().strip())
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(True)]
        outside = outside_sockets(family)
        mode = folder.stat().st_mode
        driver.send_signal(ending)
        report = driver.stdout.read()
    assert len(family) >= 4
    assert outside == [] and mode & 0o077 == 0
    assert_ended(family)
    assert [path.name for path in awkward.iterdir()] == ["env"]
    if ending == signal.SIGINT:
        assert report == "set() False True\n"
    assert not folder.exists()


def refusal(address):
    script = f"from sbridge.cluster.connect import connect; connect({address!r}).__enter__()"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"InputError: --ray {address}: no Ray answers" in refusal(address)
        assert "sbridge submit" in refusal(f"http://{address}")
