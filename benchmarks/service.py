"""Measures the server with real processes and sockets on loopback: `python benchmarks/service.py`.

Status replies, cancelling and memory use the real pipeline at toy size. The server's own cost uses a stand-in that
does no work but yields full-size views and textures, so that the pipeline's variation cannot hide it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import zmq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import known_prop
from backend_process import Backend, tick_until
from light_backend import LightBackend, outcome, props, reach, run, submit, wait
from light_pipeline import Act, LightPipeline, request
from orbitmesh.events import ignore
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit

CLIENTS = 20
POLL_S = 0.05  # twice as often as `Client.watch`
WARM_UP_JOBS = 5


def row(what: str, measured: str, target: str) -> None:
    print(f"| {what} | {measured} | {target} |", flush=True)


def submit_toy(client: Client) -> str:
    submission = client.submit(
        picture=known_prop.picture(),
        orbit=Orbit.named(),
        view_options=ViewOptions(size=64, steps=2),
        mesh_options=MeshOptions("draft", triangles=1000, texture_size=128),
    )
    return wait(client, submission).id


def status_replies(backend: Backend, client: Client, samples: int = 2000) -> None:
    """The clients share this process, so each time also holds the wait for the other nineteen's ticks."""
    times: list[float] = []
    with ExitStack() as stack:
        pollers = [stack.enter_context(backend.client()) for _ in range(CLIENTS)]
        for poller in pollers:
            wait(poller, poller.list_jobs())
        while len(times) < samples:
            job_id = submit_toy(client)
            running = reach(client, job_id, lambda job: job.state != "queued").state == "running"
            asked = {poller: (poller.status(job_id), time.perf_counter()) for poller in pollers}
            counted = set()
            while running:
                for poller, (call, since) in asked.items():
                    poller.tick()
                    if call.done and call not in counted:
                        counted.add(call)
                        times.append(time.perf_counter() - since)
                        running &= not call.result().ended
                    elif call.done and time.perf_counter() - since > POLL_S:
                        asked[poller] = (poller.status(job_id), time.perf_counter())
                        poller.tick()
                time.sleep(0.001)
    median, worst = 1000 * np.percentile(times, [50, 99])
    row(f"Status reply, {CLIENTS} clients, job running", f"median {median:.1f} ms, p99 {worst:.1f} ms", "p99 < 50 ms")


def cancel(backend: Backend, client: Client, job_id: str, next_id: str, label: str) -> None:
    """The worker is free once it has taken the next job, or has been killed to make way for a new one."""
    reach(client, job_id)
    (worker,) = backend.workers()
    started, freed = time.perf_counter(), None
    wait(client, client.cancel(job_id))
    while wait(client, client.status(next_id)).state == "queued":
        if freed is None and not worker.is_running():
            freed = time.perf_counter() - started
        time.sleep(0.01)
    taken = time.perf_counter() - started
    row(f"Cancel, {label}", f"free in {freed or taken:.2f} s, next job starts at {taken:.2f} s", "free in < 2 s")
    outcome(client, next_id)


def memory(backend: Backend, client: Client, jobs: int) -> None:
    processes, sizes = (psutil.Process(backend.process.pid), *backend.workers()), []
    for _ in range(WARM_UP_JOBS + jobs):
        props(client, outcome(client, submit_toy(client)))
        sizes.append([process.memory_info().rss / 1e6 for process in processes])
    for name, series in zip(("server", "worker"), np.transpose(sizes[WARM_UP_JOBS:]), strict=True):
        slope = np.polyfit(range(jobs), series, 1)[0]
        row(f"Memory of the {name}, {jobs} jobs", f"{series[0]:.0f} to {series[-1]:.0f} MB, {slope:+.2f} a job", "flat")


def overhead(backend: LightBackend, client: Client) -> None:
    os.environ.update(backend.env)
    job, pipeline, added = request(picture=known_prop.picture(576), size=576), LightPipeline(), []
    job["mesh_options"] = MeshOptions()
    for _ in range(6):
        started = time.perf_counter()
        views = pipeline.views(job["picture"], job["orbit"], job["view_options"], ignore)
        pipeline.props(views, job["mesh_options"], ignore)
        between = time.perf_counter()
        props(client, outcome(client, wait(client, client.submit(**job)).id))
        added.append(time.perf_counter() - between - (between - started))
    row("Added to a warm job (576 px views, 4 MB prop)", f"median {np.median(added[1:]):.2f} s", "< 1 s")


def ticks(client: Client) -> None:
    """Elapsed time includes any wait for a core, which the server shares here; processor time does not."""
    job, times = run(client, texture_size=2304), []
    for _ in range(5):
        download = client.download(job.id, job.props[0])
        while not download.done:
            elapsed, processor = time.perf_counter(), time.thread_time()
            client.tick()
            times.append((time.perf_counter() - elapsed, time.thread_time() - processor))
            time.sleep(0.02)
    for clock, series in zip(("elapsed", "processor"), 1000 * np.transpose(times), strict=True):
        measured = f"median {np.median(series):.1f} ms, worst {series.max():.1f} ms"
        row(f"Tick while downloading {job.props[0].size / 1e6:.0f} MB, {clock} time", measured, "< 5 ms")


def client_start(backend: Backend) -> None:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        command = [sys.executable, "-m", "orbitmesh", "jobs", "--backend", backend.address.line()]
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    row("`orbitmesh jobs --backend`, start to exit", f"median {np.median(times):.2f} s", "< 0.3 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50, help="for the memory rows; 0 leaves out the real pipeline")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, libzmq {zmq.zmq_version()}\n\n| What | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with LightBackend(Path(folder, "light")) as backend, backend.client() as client:
            tick_until(client, lambda: client.server and client.server.devices[0].state == "idle")
            client_start(backend)
            overhead(backend, client)
            ticks(client)
            cancel(backend, client, submit(client, Act.HANG), submit(client), "a stuck worker")
        if args.jobs:
            with Backend(Path(folder, "toy"), devices=[args.device]) as backend, backend.client() as client:
                memory(backend, client, args.jobs)
                status_replies(backend, client)
                cancel(backend, client, submit_toy(client), submit_toy(client), "while optimising")


if __name__ == "__main__":
    main()
