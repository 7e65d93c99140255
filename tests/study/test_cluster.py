import json
import socket
import subprocess
import sys
import time

import pytest
from pandas.testing import assert_frame_equal

from rabbitsim import InputError
from rabbitsim.study.sweeps import cluster
from rabbitsim.study.sweeps.sweep import sweep

distributed = pytest.importorskip("distributed")


@pytest.fixture
def two_workers(tmp_path):
    """A scheduler's address, and the processes of its workers."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    contact = tmp_path / "scheduler.json"
    processes = []

    def start(module, *words):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            *loopback,
            "--scheduler-file",
            contact,
            *words,
        ]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("dask_scheduler", "--port", "0")
        for _ in range(2):
            start("dask_worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path)
        deadline = time.monotonic() + 60
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_frame_and_outlives_a_worker(traced, two_workers):
    address, workers = two_workers
    vary = {"consumers.clerk.count": [1, 2, 3], "publishers.app.at.column": ["at", "absent"]}
    expected = sweep(traced, vary, replications=4, workers=1)
    assert expected["error"].notna().tolist() == [False, True] * 3
    assert_frame_equal(sweep(traced, vary, replications=4, scheduler=address), expected, check_exact=True)

    def kill_one(share):
        if workers[0].poll() is None:
            assert share < 0.1
            workers[0].kill()
            workers[0].wait()

    survived = sweep(traced, vary, replications=4, scheduler=address, progress=kill_one)
    assert workers[0].returncode is not None
    assert_frame_equal(survived, expected, check_exact=True)


def test_an_absent_scheduler_is_bad_input(desk, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
            sweep(desk, scheduler=f"tcp://127.0.0.1:{unheard.getsockname()[1]}")
