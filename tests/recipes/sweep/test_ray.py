"""Sweeps and workers on a real Ray cluster, which the test starts on loopback."""

import importlib.util
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helpers import TINY_MAZE, run_command

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the cluster extra")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The environment variables of a process that joins it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Even with usage statistics off, Ray asks cloud metadata services who hosts it, unless it finds this file.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    variables = os.environ | {
        "HOME": str(home),
        "PYTHONUNBUFFERED": "1",
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps to loopback, and looks for no outward address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # At Ray's 15, its workers starve beside other tests.
    }
    options = ["--node-ip-address=127.0.0.1", f"--port={port}", "--num-cpus=2", "--object-store-memory=200000000"]
    quiet = ["--disable-usage-stats", "--include-dashboard=false"]
    command, log = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", *options, *quiet], home / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=variables) as head:
        try:
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None, log.read_text()
                time.sleep(0.2)
            yield variables
        finally:
            head.terminate()


def test_a_sweep(tmp_path, cluster):
    launcher = ["hydra/launcher=ray", "+hydra.launcher.ray.remote.num_cpus=1"]
    result = run_command("train", "-m", *TINY_MAZE, "seed=1,2", *launcher, cwd=tmp_path, env=cluster)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.rglob("summary.json"))) == 2


def test_what_a_run_needs_reaches_ray(tmp_path, cluster):
    launcher = ["hydra/launcher=ray", "+hydra.launcher.ray.remote.num_gups=1"]
    result = run_command("train", "-m", *TINY_MAZE, *launcher, cwd=tmp_path, env=cluster)
    assert result.returncode and "num_gups" in result.stderr and not list(tmp_path.rglob("summary.json"))


def test_workers_collect_with_fresh_weights_and_their_own_seeds(tmp_path, cluster):
    # Ray reads its variables when it is imported, so this needs a new process.
    script = "import sys, helpers; helpers.check_workers(*sys.argv[1:])"
    command = [sys.executable, "-c", script, tmp_path, "worker_backend=ray"]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=cluster, timeout=300, check=True)
