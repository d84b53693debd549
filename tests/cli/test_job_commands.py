import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from colour_pipeline import mesh_colour, square, square_views, write_picture
from orbitmesh.inputs.views import read_views, write_views
from orbitmesh_protocol import __version__
from orbitmesh_protocol.options import default_steps
from orbitmesh_protocol.orbit import Orbit
from picture_variants import FAULTS, write_variant
from running_cli import names, run, started
from tiny_checkpoint import tiny_checkpoint

SERVER = "orbitmesh://token@127.0.0.1:1"


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "a.png", "red")


def write_frames():
    Path("frames").mkdir()
    for number, frame in enumerate(square_views("blue").rgba):
        frame[0, 0, 0] = number
        frame[10 : 11 + number, 8:12] = frame[32, 32]
        Image.fromarray(frame).save(f"frames/{number}.png")


def test_version(capsys):
    assert run(None, "--version") == 0
    assert capsys.readouterr().out == f"orbitmesh {__version__}\n"


@pytest.mark.parametrize(
    "command", ["generate", "views", "reconstruct", "cutout", "bake", "doctor", "serve", "address", "new-token", "jobs"]
)
def test_each_command_has_help(command, capsys):
    assert run(None, command, "--help") == 0
    assert capsys.readouterr().out.startswith(f"usage: orbitmesh {command}")


@pytest.mark.parametrize("line", ["jobs {}", "generate a.png {} -o out", "generate a.png -o p.glb --bakend {}"])
def test_an_address_in_the_wrong_place_is_not_repeated(line, capsys):
    assert run(None, *line.format(f"orbitmesh://{'5e' * 32}@127.0.0.1:1").split()) != 0
    message = capsys.readouterr().err
    assert "TOKEN@127.0.0.1:1" in message and "5e5e" not in message


@pytest.mark.parametrize("line", ["reconstruct a.png -o p.glb", "generate a.png -o p.glb", "generate . -o out"])
def test_a_missing_server_is_noticed_before_the_input_is_decoded(line, monkeypatch, capsys):
    monkeypatch.setenv("ORBITMESH_HOME", "home")
    Path("a.png").write_text("not a picture")
    assert run(None, *line.split(), "--backend", "local") == 1
    assert capsys.readouterr().err.startswith("orbitmesh: No backend is running")


def test_every_option_reaches_the_pipeline(journal, capsys):
    line = (
        "generate a.png -o out/prop.glb --orbit dynamic --elevation -5 --steps 7 --size 128 --seed 3 --quality best "
        "--device cuda:1 --triangles 900 --texture-size 256 --lods 2 --height 1.5 --origin center "
        "--sampler euler --base free --symmetric --no-straighten --topology quads --collision 2"
    )
    assert run(journal.factory(), *line.split()) == 0
    (views,), (props,) = journal.calls("views"), journal.calls("props")
    assert journal.calls("load", device="cuda:1")
    assert views["options"] == {"model": "sv3d_p", "steps": 7, "size": 128, "seed": 3, "sampler": "euler"}
    assert tuple(views["elevations"]) == Orbit.named("dynamic", -5, 3).elevations_deg
    asked = {"triangles": 900, "texture_size": 256, "lods": 2, "height": 1.5, "origin": "center"}
    asked |= {
        "base": "free",
        "symmetric": True,
        "straighten": False,
        "topology": "quads",
        "collision": 2,
        "engine": None,
    }
    assert props["options"] == {"quality": "best", "seed": 3, **asked}
    assert [Path(line).name for line in capsys.readouterr().out.splitlines()] == names(Path("out"))[1:]
    assert names(Path("out")) == [".orbitmesh", "prop.glb", "prop_LOD1.glb", "prop_LOD2.glb"]
    assert mesh_colour("out/prop.glb") == "red"


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--quality draft", default_steps("draft")),
        ("", default_steps("standard")),
        ("--quality draft --sampler euler", 20),
        ("--sampler euler", 50),
    ],
)
def test_the_defaults_are_a_sine_orbit_and_the_qualitys_steps(journal, options, steps):
    assert run(journal.factory(), "generate", "a.png", "-o", "prop.obj", *options.split()) == 0
    assert journal.calls("views")[0]["options"]["steps"] == steps
    assert tuple(journal.calls("views")[0]["elevations"]) == Orbit.named("sine", 10).elevations_deg
    assert Path("prop.obj").exists()


def test_views_follow_an_orbit_file_and_reconstruct_takes_them_up(journal):
    orbit = Orbit.named("dynamic", 25, 9)
    Path("path.json").write_text(
        f'{{"elevations_deg": {list(orbit.elevations_deg)}, "azimuths_deg": {list(orbit.azimuths_deg)}}}'
    )
    assert run(journal.factory(), "views", "a.png", "-o", "views", "--orbit", "path.json") == 0
    assert not journal.calls("props")
    assert run(journal.factory(), "reconstruct", "views", "-o", "prop.glb") == 0
    np.testing.assert_allclose(journal.calls("props")[0]["poses"], orbit.camera_to_world(), atol=1e-3)
    assert mesh_colour("prop.glb") == "red"


@pytest.mark.parametrize("kind", ["static", "sine"])
def test_frames_without_cameras_take_them_from_the_options(journal, kind):
    write_frames()
    assert run(journal.factory(), "reconstruct", "frames", "-o", "a.glb", "--orbit", kind, "--elevation", 25) == 0
    np.testing.assert_allclose(journal.calls("props")[0]["poses"], Orbit.named(kind, 25).camera_to_world(), atol=1e-3)


def test_a_checkpoint_alone_decides_the_variant(journal):
    assert run(journal.factory(), "views", "a.png", "-o", "views", "--checkpoint", tiny_checkpoint("sv3d_u")) == 0
    assert journal.calls("views")[0]["options"]["model"] == "sv3d_u"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("generate a.png", "-o/--output"),
        ("generate a.png -o p.glb --quality superb", "superb"),
        ("generate a.png -o p.glb --triangles 10", "triangle budget"),
        ("generate a.png -o p.glb --steps 0", "step count"),
        ("generate a.png -o p.glb --size 100", "multiple of 64"),
        ("generate a.png -o p.glb --height nan", "height"),
        ("generate a.png -o p.glb --elevation 95", "elevation"),
        ("generate a.png -o p.glb --orbit spiral", "no file spiral"),
        ("generate a.png -o p.glb --orbit notes.txt", "JSON"),
        ("generate a.png -o p.glb --orbit notes.txt --elevation 5", "--elevation does not apply"),
        ("generate a.png -o p.glb --model sv3d_u --orbit sine", "--orbit does not apply"),
        ("generate a.png -o p.glb --checkpoint U --elevation 5", "--elevation does not apply"),
        ("generate a.png -o p.glb --checkpoint U --model sv3d_p", "holds sv3d_u"),
        ("generate a.png -o p.glb --checkpoint absent.safetensors", "absent.safetensors"),
        ("generate a.png -o p.glb --checkpoint notes.txt", "not a safetensors file"),
        (f"generate a.png -o p.glb --backend {SERVER} --checkpoint U", "--checkpoint does not apply"),
        (f"views a.png -o out --backend {SERVER} --device cpu", "--device does not apply"),
        (f"generate a.png -o out --backend {SERVER} --ray auto", "--ray does not apply"),
        ("generate a.png -o p.glb --backend workstation", "orbitmesh://"),
        ("generate absent.png -o p.glb", "absent.png"),
        ("generate notes.txt -o p.glb", "notes.txt is not an image"),
        ("generate a.png -o p.fbx", ".glb"),
        ("generate a.png -o notes.txt/p.glb", "Cannot write"),
        ("generate a.png a.png -o p.glb", "needs a folder"),
        ("generate a.png absent.png -o out", "absent.png"),
        ("generate empty -o out", "no pictures"),
        ("generate . -o notes.txt/out", "Cannot write"),
        ("views a.png -o notes.txt", "Cannot write"),
        ("views empty -o out", "empty"),
        ("reconstruct absent -o p.glb", "absent"),
        ("reconstruct empty -o p.glb", "empty"),
        ("reconstruct posed -o p.glb --elevation 5", "--elevation does not apply"),
        ("reconstruct posed -o p.glb --checkpoint U", "--checkpoint does not apply"),
        ("reconstruct posed -o p.glb --checkpoint U --quality best", "needs sv3d_p"),
        ("reconstruct posed -o posed", ".glb"),
        ("reconstruct posed -o p.glb --skip 3-x", "7,8"),
        ("reconstruct posed -o p.glb --skip 21", "21"),
        ("reconstruct posed -o p.glb --picture absent.png", "absent.png"),
        ("generate a.png -o p.glb --hang-after 0", "--hang-after"),
        (f"generate a.png -o p.glb --backend {SERVER} --hang-after 9", "--hang-after does not apply"),
        ("jobs clear 3f9a", "job's id"),
        ("doctor -o out", "without --full"),
    ],
)
def test_a_mistake_gets_one_line_before_any_model_loads(journal, capsys, line, words):
    Path("notes.txt").write_text("a prop for the tavern")
    Path("empty").mkdir()
    write_views(square_views("red"), "posed")
    before = names(Path())
    assert run(journal.factory(), *(tiny_checkpoint("sv3d_u") if word == "U" else word for word in line.split())) in (
        1,
        2,
    )
    *notices, message = capsys.readouterr().err.splitlines()
    assert message.startswith("orbitmesh") and words in message
    assert all(notice.startswith("Left out") for notice in notices)
    assert not journal.calls("load")
    assert names(Path()) == before


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_picture_is_named_with_its_cause_before_any_model_loads(journal, capsys, name):
    assert run(journal.factory(), "generate", write_variant(name, square("red"), Path()), "-o", "prop.glb") == 1
    message = capsys.readouterr().err
    assert name in message and FAULTS[name][1] in message and not journal.calls("load")


def test_missing_weights_are_reported_before_the_views(journal, capsys):
    assert run(journal.factory(prepare="refuse"), "generate", "a.png", "-o", "prop.glb") == 1
    assert capsys.readouterr().err == "orbitmesh: The weights are missing.\n"
    assert not journal.calls("views")


def test_a_failed_mesh_stage_keeps_the_old_output_and_the_views(journal, capsys):
    Path("prop.glb").write_text("yesterday's")
    for seed, folder in ((0, "prop_views"), (0, "prop_views"), (1, "prop_views2")):
        assert run(journal.factory(red="out of memory"), "generate", "a.png", "-o", "prop.glb", "--seed", seed) == 1
        message = capsys.readouterr().err.splitlines()[-1]
        assert "GPU ran out of memory" in message and "--quality draft" in message and f"{folder}," in message
        np.testing.assert_array_equal(read_views(folder).rgba[:, 32, 32], square_views("red").rgba[:, 32, 32])
    assert Path("prop.glb").read_text() == "yesterday's"


def test_a_fault_in_the_program_is_not_hidden_and_costs_no_views(journal):
    with started(journal.factory(red="bug"), "generate", "a.png", "-o", "prop.glb") as process:
        errors = process.communicate()[1]
    assert process.returncode == 1 and "Traceback" in errors and "KeyError" in errors.splitlines()[-1]
    assert len(read_views("prop_views").rgba) == 21


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupted_run_keeps_the_old_output_and_the_views(journal, stop):
    Path("prop.glb").write_text("yesterday's")
    with started(journal.factory(red="hang"), "generate", "a.png", "-o", "prop.glb") as process:
        journal.wait_for("props")
        os.killpg(process.pid, getattr(signal, stop))
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert "Interrupted. The views are kept in prop_views" in errors and "Traceback" not in errors
    assert names(Path()) == [".orbitmesh", "a.png", "prop.glb", "prop_views"]
    assert Path("prop.glb").read_text() == "yesterday's"


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX terminals")
@pytest.mark.parametrize("stop", ["the terminal closes", "SIGKILL"])
def test_a_rerun_takes_up_the_views_of_a_run_that_was_cut_off(journal, stop):
    command = ("generate", "a.png", "-o", "prop.glb")
    terminal, its_side = os.openpty()
    with started(journal.factory(red="hang"), *command, terminal=its_side) as process:
        os.close(its_side)
        while not any('"views_fingerprint":""' not in file.read_text() for file in Path().rglob("prop.glb.json")):
            time.sleep(0.05)
        os.close(terminal)
        os.killpg(process.pid, signal.SIGKILL if stop == "SIGKILL" else signal.SIGHUP)
        process.wait()
    assert run(journal.factory(), *command, "--triangles", 900) == 0
    assert len(journal.calls("views")) == 1 and mesh_colour("prop.glb") == "red"
    assert names(Path()) == ["a.png", "prop.glb", "prop_views"][: 2 if stop == "SIGKILL" else 3]


def test_kept_views_are_not_used_for_another_picture(journal):
    assert run(journal.factory(red="refuse"), "generate", "a.png", "-o", "prop.glb") == 1
    write_picture(Path("a.png"), "blue")
    assert run(journal.factory(), "generate", "a.png", "-o", "prop.glb") == 0
    assert mesh_colour("prop.glb") == "blue"


@pytest.mark.skipif(sys.platform == "win32", reason="allows no such names")
@pytest.mark.parametrize("line", ["generate {} -o {}.glb", "generate . -o out", "generate x{} -o p.glb", "doctor {}"])
def test_a_files_name_cannot_command_the_terminal(journal, capsys, line):
    name = "\x1b]0;title\x07\x9b2J\u202e.png"
    write_picture(Path(name), "blue")
    Path(f"broken{name}").touch()
    Path(f"{name}.txt").touch()
    run(journal.factory(), *(word.format(name) for word in line.split()))
    printed = "".join(capsys.readouterr())
    assert "\\x1b]0;title" in printed and not set(printed) & set("\x1b\x07\x9b\u202e")


def test_a_huge_orbit_file_is_refused_unread(journal, capsys, monkeypatch):
    with Path("film.json").open("wb") as file:
        file.truncate(2**21)
    monkeypatch.delattr(Path, "read_bytes")
    assert run(journal.factory(), "generate", "a.png", "-o", "p.glb", "--orbit", "film.json") == 1
    assert "too large for an orbit file" in capsys.readouterr().err


def test_an_interrupt_while_saving_leaves_no_half_written_file(journal, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[:20])
        raise KeyboardInterrupt

    write_views(square_views("red"), "views")
    Path("prop.glb").write_text("yesterday's")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert run(journal.factory(), "reconstruct", "views", "-o", "prop.glb") == 130
    assert names(Path()) == ["a.png", "prop.glb", "views"]
    assert Path("prop.glb").read_text() == "yesterday's"
