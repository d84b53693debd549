"""What the pool does whoever owns it."""

import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import psutil

from orbitmesh.jobs import pool as pools
from orbitmesh.jobs.pool import Pool, Released, Slot
from orbitmesh.jobs.worker import DeviceFound, Done, Failed, Setup


class ScriptedWorker:
    """Starts at once on a machine with `gpus`, and then says nothing."""

    def __init__(self, gpus, launches, setup, device):
        launches.append(device)
        gpu = device or next(iter(gpus), None)
        self.messages = [DeviceFound("card", gpu, tuple(set(gpus) - {gpu}), ""), Done()]
        self.send = self.kill = self.reap = lambda *_: None

    def poll(self):
        messages, self.messages = self.messages, []
        return messages


def scripted_pool(gpus, **settings):
    launches = []
    pool = Pool(Setup(None), [Slot(None, partial(ScriptedWorker, gpus, launches))], **settings)
    assert [*pool.poll(), *pool.poll()] == []
    return pool, launches


def test_a_gpu_that_was_found_is_kept_for_the_next_worker_and_a_cpu_is_not():
    for gpus, device in ((["cuda:1"], "cuda:1"), ([], None)):
        pool, launches = scripted_pool(gpus)
        pool.slots[0].worker.messages = [pools.Exited("It died.")]
        assert [*pool.poll(), *pool.poll()] == []
        assert launches == [None, device]


def test_no_more_gpus_are_taken_than_there_are_jobs():
    pool, _ = scripted_pool(["cuda:0", "cuda:1", "cuda:2"], every_gpu=True, max_slots=2)
    assert len({slot.device for slot in pool.slots}) == len(pool.slots) == 2


def test_the_owners_own_pause_is_no_hang(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(pools, "time", clock)
    now = 0
    pool, _ = scripted_pool([], hang_s=10)
    pool.start(pool.idle_slot, "job", None)
    now += 3600  # a night with the lid closed, or Ctrl+Z
    assert list(pool.poll()) == []
    messages = []
    for _ in range(10):
        now += 1
        messages += pool.poll()
    assert [type(message) for _, message in messages] == [Failed]


class StuckInAChild:
    def run(self, pipeline, report, send):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        send(child.pid)
        child.wait()


def test_a_workers_own_children_are_killed_with_it(journal):
    def next_message():
        while not (messages := list(pool.poll())):
            if slot := pool.idle_slot:
                pool.start(slot, "job", StuckInAChild())
            time.sleep(0.01)
        return messages[0][1]

    with closing(Pool(Setup(journal.factory()), [Slot("cpu")])) as pool:
        child = psutil.Process(next_message())
        pool.cancel("job")
        assert next_message() == Released()
    assert not psutil.wait_procs([child], timeout=2)[1] or child.status() == psutil.STATUS_ZOMBIE
