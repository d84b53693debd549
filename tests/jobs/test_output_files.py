"""No file is lost that the user did not name, and no folder holds half of one prop and half of another."""

import errno
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from colour_pipeline import mesh_colours, octahedron, write_picture
from orbitmesh.asset.export import write_props
from orbitmesh.cli import saving
from orbitmesh.jobs import target
from orbitmesh_protocol.errors import OrbitmeshError
from running_cli import TESTS, names, run

LEVELS = ("b.glb", "b_LOD1.glb", "b_LOD2.glb")


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(Path("a.png"), "red")


def write(colour, levels, name="b.glb"):
    write_props([octahedron(colour)] * levels, Path(name))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("theirs", "line"),
    [
        ("chest.mtl", "generate a.png -o chest.obj"),
        ("chest_albedo.png", "generate chest_albedo.png -o chest.obj"),
        ("b_LOD1.glb", "generate a.png -o b.glb --lods 1"),
        ("b_collision.glb", "generate a.png -o b.glb --collision 2"),
    ],
)
def test_a_file_that_was_not_named_stops_the_command_before_the_work(journal, capsys, theirs, line):
    Path(theirs).write_bytes(Path("a.png").read_bytes())
    before = contents()
    assert run(journal.factory(), *line.split()) == 1
    assert f"{theirs} is in the way" in capsys.readouterr().err
    assert contents() == before and not journal.calls("load")


def test_our_own_texture_is_not_replaced_while_it_is_the_input(journal, capsys):
    write("blue", 1, "chest.obj")
    assert run(journal.factory(), "generate", "chest_albedo.png", "-o", "chest.obj") == 1
    assert "would replace the input chest_albedo.png" in capsys.readouterr().err


def test_a_rerun_with_fewer_levels_takes_the_old_ones_away_and_a_lone_file_leaves_no_record():
    Path("b.glb").write_text("named, so it may go")
    Path("b_LOD4.glb").write_text("someone's own")
    write("red", 3)
    write("green", 2)
    Path("b_LOD4.glb").rename("kept")
    assert mesh_colours(".") == {"b.glb": "green", "b_LOD1.glb": "green"}
    write("blue", 1)
    assert names(Path()) == ["a.png", "b.glb", "kept"]


@pytest.mark.parametrize("levels", [1, 3])
def test_an_edited_level_is_neither_replaced_nor_removed(levels):
    write("red", 3)
    Path("b_LOD2.glb").write_text("retouched")
    before = contents()
    with pytest.raises(OrbitmeshError, match=r"b_LOD2\.glb .* has changed since"):
        write("green", levels)
    assert contents() == before


@pytest.mark.parametrize("record", ["{", '{"format": 1, "files": {"../a.png": []}}', '{"format": 9}', "[]"])
def test_a_damaged_record_vouches_for_nothing(record):
    write("red", 2)
    Path(".orbitmesh/written/b.glb.json").write_text(record)
    with pytest.raises(OrbitmeshError, match="not recorded as ours"):
        write("green", 2)


def at_rename(monkeypatch, number, action):
    rename, calls = Path.rename, iter(range(100))

    def renamed(source, target):
        if next(calls) == number:
            action()
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", renamed)


@pytest.mark.parametrize("number", range(5))
def test_a_signal_between_renames_waits_for_the_whole_set(monkeypatch, number):
    write("red", 3)
    at_rename(monkeypatch, number, lambda: signal.raise_signal(signal.SIGTERM))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write("green", 2)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert mesh_colours(".") == dict.fromkeys(LEVELS[:2], "green")


@pytest.mark.parametrize("number", range(5))
def test_a_rename_that_fails_puts_the_old_set_back(monkeypatch, number):
    def locked():
        raise PermissionError(13, "The file is open in another program")

    write("red", 3)
    before = contents()
    at_rename(monkeypatch, number, locked)
    with pytest.raises(OrbitmeshError, match="open in another program"):
        write("green", 2)
    assert contents() == before


KILLED = """
import os, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from colour_pipeline import octahedron
from orbitmesh.asset.export import write_props
rename, calls = Path.rename, iter(range(100))
Path.rename = lambda *paths: os._exit(9) if next(calls) == int(sys.argv[2]) else rename(*paths)
write_props([octahedron("green")] * 3, Path("b.glb"))
"""


@pytest.mark.parametrize("number", [1, 5])
def test_a_kill_between_renames_mixes_no_sets_and_a_rerun_mends_it(number):
    write("red", 3)
    assert subprocess.run([sys.executable, "-c", KILLED, TESTS, str(number)]).returncode == 9
    assert len(set(mesh_colours(".").values())) == 1 and not Path("b.glb").exists()
    write("blue", 3)
    assert mesh_colours(".") == dict.fromkeys(LEVELS, "blue")


def test_a_full_disk_is_named_again_and_again_and_ctrl_c_ends_the_wait(journal, monkeypatch, capsys):
    def full(*_, **__):
        if next(tries) == 3:
            signal.raise_signal(signal.SIGINT)
        raise OSError(errno.ENOSPC, "No space left on device")

    tries = count(1)
    write_picture(Path("a.png"), "red")
    monkeypatch.setattr(saving, "write_props", full)
    monkeypatch.setattr(target, "DISK_WARNING_S", 0)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run(journal.factory(), "generate", "a.png", "-o", "a.glb") == 130
    finally:
        signal.signal(signal.SIGINT, handler)
    said = capsys.readouterr().err
    assert said.count("The disk is full") == 2 and "Ctrl+C" in said and "The views are kept in a_views" in said
