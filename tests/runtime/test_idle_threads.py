"""Counts the processor time that idle threads burn, which does not depend on how busy the machine is."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs GNU OpenMP and two cores"
)

WORK = """
import time, torch
orbitmesh.Pipeline("cpu")
values = torch.ones(2**17)
time.sleep(0.2)
start = time.process_time() - time.thread_time()
for _ in range(30):
    values += 1
    time.sleep(0.01)
print(time.process_time() - time.thread_time() - start)
"""


def idle_seconds(imports, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-c", f"import {imports}{WORK}"]
    return float(subprocess.check_output(command, env=environment | {"OMP_NUM_THREADS": "2"} | settings))


def test_idle_threads_sleep_in_either_order_of_imports_unless_the_user_says_otherwise():
    spinning = idle_seconds("orbitmesh", OMP_WAIT_POLICY="ACTIVE")
    assert idle_seconds("orbitmesh") < spinning / 4
    assert idle_seconds("torch, orbitmesh") < spinning / 4
