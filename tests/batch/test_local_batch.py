import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from PIL import Image

from colour_pipeline import colour_of, mesh_colours, on_two_gpus, write_picture
from orbitmesh.batch.record import Record
from orbitmesh.batch.sheet import CAPTION_PX, GAP_PX, PORTRAIT_PX
from running_cli import names, run, started

BATCH = ("generate", "in", "-o", "out")
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


def test_a_folder_becomes_props_with_the_models_loaded_once(journal, capsys):
    Path("in/notes.txt").write_text("for the tavern")
    Path("in/._red.png").write_text("macOS keeps attributes here")
    assert run(journal.factory(), *BATCH, "--device", "cpu") == 0
    assert mesh_colours("out") == {"red.glb": "red", "green.glb": "green", "blue.glb": "blue"}
    assert len(journal.calls("load")) == 1
    printed = capsys.readouterr()
    assert "3 made, 0 already done, 0 failed" in printed.out
    assert "notes.txt" in printed.err and "red.png: The prop is [red]." in printed.err
    sheet = Image.open("out/contact_sheet.png")
    middle, across, down = GAP_PX + PORTRAIT_PX // 2, PORTRAIT_PX + GAP_PX, PORTRAIT_PX + CAPTION_PX + GAP_PX
    places = [(middle, middle), (middle + across, middle), (middle, middle + down)]
    assert [colour_of(sheet.getpixel(place)) for place in places] == ["blue", "green", "red"]


def test_only_what_changed_is_made_again(journal, capsys):
    def made(*options):
        before = len(journal.calls("props"))
        assert run(journal.factory(), *BATCH, *options) == 0
        return sorted(call["colour"] for call in journal.calls("props")[before:])

    assert made("--lods", 1) == ["blue", "green", "red"]
    loads = journal.calls("load")
    Path("in/red.png").touch()
    assert made("--lods", 1) == [] and journal.calls("load") == loads
    assert "0 made, 3 already done" in capsys.readouterr().out
    write_picture(Path("in/red.png"), "grey")
    Path("out/blue_LOD1.glb").unlink()
    assert made("--lods", 1) == ["blue", "grey"]
    assert made("--lods", 1, "--orbit", "static") == ["blue", "green", "grey"]
    assert made("--lods", 1, "--orbit", "static", "--height", 2) == ["blue", "green", "grey"]


def test_bad_pictures_fail_alone_and_are_tried_again(journal, capsys):
    Path("in/broken.png").write_bytes(Path("in/red.png").read_bytes()[:60])
    assert run(journal.factory(blue="bug", green="die"), *BATCH) == 1
    assert mesh_colours("out") == {"red.glb": "red"}
    heading, *failures, _ = capsys.readouterr().out.splitlines()
    assert "1 made, 0 already done, 3 failed" in heading
    for line, words in zip(failures, ["Unexpected KeyError", "damaged", "crashed"], strict=True):
        assert words in line
    assert len(journal.calls("props", colour="green")) == 3 and len(journal.calls("views", colour="green")) == 1
    assert journal.calls("props", colour="blue")[0]["pid"] != journal.calls("views", colour="green")[0]["pid"]
    assert names(Path("out")) == [".orbitmesh", "blue_views", "contact_sheet.png", "green_views", "red.glb"]
    Path("in/broken.png").unlink()
    assert run(journal.factory(), *BATCH) == 0
    assert "2 made, 1 already done, 0 failed" in capsys.readouterr().out


def test_bad_pictures_are_refused_before_any_model_loads(journal, capsys):
    Image.new("RGB", (64, 64), "white").save("in/white.png")
    assert run(journal.factory(), "generate", "in/white.png", "-o", "alone") == 1
    assert "is blank" in capsys.readouterr().out and not journal.calls("load")
    assert run(journal.factory(prepare="refuse"), *BATCH) == 1
    errors = capsys.readouterr().err
    assert errors.index("white.png: failed. The picture is blank") < errors.index("The weights are missing.")


def test_missing_weights_stop_the_batch_with_one_message(journal, capsys):
    assert run(journal.factory(prepare="refuse"), *BATCH) == 1
    assert capsys.readouterr().err.count("The weights are missing.") == 1
    assert names(Path("out")) == [".orbitmesh"]


def test_pictures_with_one_name_get_a_prop_each(journal):
    colours = {"x/a.png": "red", "x/a.JPG": "green", "y/a.png": "blue", "y/木 箱.png": "grey"}
    for path, colour in colours.items():
        write_picture(Path(path), colour)
    assert run(journal.factory(), "generate", "x", "y", "x/a.png", "-o", "out") == 0
    assert mesh_colours("out") == {"a_JPG.glb": "green", "a_png.glb": "red", "a_png_2.glb": "blue", "木 箱.glb": "grey"}


def test_a_prop_keeps_its_name_and_no_name_is_anothers_lod():
    def named(*pictures):
        return Record(Path("out")).names(list(map(Path, pictures)))

    Record(Path("out")).enter("a", Path("a.png"), "", None)
    assert named("a.jpg", "a.png", "a_LOD1.png", "B.png", "b.png") == ["a_jpg", "a", "a_LOD1_png", "B_png", "b_png_2"]
    assert named("a.webp") == ["a_webp"]


def test_a_moved_picture_keeps_its_prop_and_a_namesake_from_elsewhere_gets_another(journal, capsys):
    assert run(journal.factory(), *BATCH) == 0
    Path("in").rename("moved")
    write_picture(Path("other/red.png"), "grey")
    assert [run(journal.factory(), "generate", folder, "-o", "out") for folder in ("moved", "other")] == [0, 0]
    assert "0 made, 3 already done" in capsys.readouterr().out
    assert mesh_colours("out") == {"red.glb": "red", "green.glb": "green", "blue.glb": "blue", "red_png.glb": "grey"}


def test_the_pictures_own_folder_can_take_the_props_and_its_own_meshes_are_left_alone(journal, capsys):
    Path("in/red.glb").write_text("modelled last week")
    assert [run(journal.factory(), "generate", "in", "-o", "in") for _ in range(2)] == [0, 0]
    assert "0 made, 3 already done" in capsys.readouterr().out
    assert Path("in/red.glb").read_text() == "modelled last week" and Path("in/red_png.glb").exists()


@pytest.mark.parametrize(("text", "words"), [('{"format": 99}', "another version"), ('{"format": 1, "pr', "damaged")])
def test_a_record_that_cannot_be_read_overwrites_nothing(journal, capsys, text, words):
    Path("out/.orbitmesh").mkdir(parents=True)
    Path("out/.orbitmesh/batch.json").write_text(text)
    assert run(journal.factory(), *BATCH) == 1
    assert words in capsys.readouterr().err and not journal.calls("load")


@posix
def test_each_gpu_gets_a_process_and_a_killed_one_loses_nothing(journal):
    def kill_the_stuck_worker():
        stuck = journal.wait_for("props", colour="blue")["pid"]
        others = {journal.wait_for("props", colour=colour)["pid"] for colour in ("red", "green")}
        os.kill(stuck, signal.SIGKILL)
        return stuck, others

    with ThreadPoolExecutor() as pool:
        killer = pool.submit(kill_the_stuck_worker)
        assert run(partial(on_two_gpus, journal.factory(blue="hang once")), *BATCH) == 0
    stuck, others = killer.result()
    assert stuck not in others
    assert {call["device"] for call in journal.calls("load")} == {"cuda:0", "cuda:1"}
    assert mesh_colours("out") == {"red.glb": "red", "green.glb": "green", "blue.glb": "blue"}
    assert len(journal.calls("views")) == 3


@posix
def test_ctrl_c_keeps_what_is_finished_and_a_rerun_does_the_rest(journal, capsys):
    with started(journal.factory(green="hang"), *BATCH, "--device", "cpu") as process:
        worker = journal.wait_for("props", colour="green")["pid"]
        os.killpg(process.pid, signal.SIGINT)
        printed, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert "1 made, 0 already done, 0 failed, 2 still to do" in printed
    assert names(Path("out")) == [".orbitmesh", "blue.glb", "green_views"]
    assert not psutil.pid_exists(worker)
    assert run(journal.factory(), *BATCH) == 0
    assert "2 made, 1 already done" in capsys.readouterr().out and len(journal.calls("views")) == 3


@posix
def test_no_worker_outlives_a_killed_batch(journal):
    with started(journal.factory(blue="hang"), *BATCH) as process:
        journal.wait_for("props")
        process.kill()
        process.communicate(timeout=60)  # returns when the worker, which shares these pipes, has gone too
    assert process.returncode == -signal.SIGKILL
