"""A crash, a hang and a lack of memory mean the same on a server, in a local batch and on Ray."""

import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import psutil
import pytest

from colour_pipeline import mesh_colours, write_picture
from ray_cluster import needs_ray, ray_cluster
from running_cli import run

BATCH = ("generate", "in", "-o", "out")
HANG_S = 4


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as cluster:
        cluster.add_node()
        yield cluster


@pytest.fixture(params=["server", "local", pytest.param("ray", marks=needs_ray)])
def generate(request, journal, tmp_path, monkeypatch, capsys):
    """Runs a batch of blue, green and red on one worker. Returns each failed colour's message."""
    monkeypatch.chdir(tmp_path)
    for colour in ("blue", "green", "red"):
        write_picture(Path(f"in/{colour}.png"), colour)

    @cache
    def server(hang_s, **faults):
        return stack.enter_context(journal.server(tmp_path / "backend", faults, hang_s=hang_s))

    def generate(hang_s=600, **faults):
        local = (journal.factory(**faults), *BATCH, "--hang-after", hang_s)
        if request.param == "ray":
            with request.getfixturevalue("cluster").start(*local) as process:
                printed, errors = process.communicate()
            status = process.returncode
        else:
            on_server = request.param == "server"
            status = (
                run(None, *BATCH, "--backend", server(hang_s, **faults).address.line()) if on_server else run(*local)
            )
            printed, errors = capsys.readouterr()
        failures = dict(re.findall(r"^  (\w+)\.png: (.*)", printed, re.MULTILINE))
        assert status == bool(failures), errors
        return failures

    with ExitStack() as stack:
        yield generate


def worker_of(journal, colour):
    return journal.calls("props", colour=colour)[0]["pid"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_crash_is_tried_three_times_from_its_views(generate, journal):
    failures = generate(blue="die once", green="die")
    assert list(failures) == ["green"]
    assert (
        "crashed (exit status 1). That happened 3 times" in failures["green"] and "views are kept" in failures["green"]
    )
    assert mesh_colours("out") == {"blue.glb": "blue", "red.glb": "red"}
    assert [len(journal.calls("props", colour=colour)) for colour in ("blue", "green", "red")] == [2, 3, 1]
    assert len(journal.calls("views")) == 3
    assert {call["pid"] for call in journal.calls("props")} <= {call["pid"] for call in journal.calls("warm")}


def test_a_hang_fails_its_job_alone_and_its_worker_is_killed(generate, journal):
    failures = generate(HANG_S, green="freeze")
    assert list(failures) == ["green"]
    assert f"no progress for {HANG_S} seconds" in failures["green"] and "views are kept" in failures["green"]
    assert mesh_colours("out") == {"blue.glb": "blue", "red.glb": "red"}
    assert len(journal.calls("props", colour="green")) == 1 and is_gone(worker_of(journal, "green"))


def test_a_lack_of_memory_replaces_the_worker_a_refusal_does_not_and_a_rerun_takes_up_the_views(generate, journal):
    faults = {"blue": "refuse once", "green": "out of memory once", "red": "bug once"}
    failures = generate(**faults)
    assert "show no object" in failures["blue"] and "Unexpected KeyError" in failures["red"]
    assert "ran out of memory" in failures["green"] and "--quality draft" in failures["green"]
    assert worker_of(journal, "blue") == worker_of(journal, "green") != worker_of(journal, "red")
    assert generate(**faults) == {}
    assert mesh_colours("out") == {f"{colour}.glb": colour for colour in faults}
    assert len(journal.calls("views")) == 3 and len(journal.calls("props")) == 6
