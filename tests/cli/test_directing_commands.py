"""`cutout`, `--also`, `views --redraw`, `--master` and `bake`, here and on a server."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import known_prop
from colour_pipeline import mesh_colour, square_views, write_picture
from light_backend import LightBackend
from orbitmesh.inputs.views import read_views, write_views
from orbitmesh_protocol.orbit import camera_to_world
from running_cli import run
from tiny_checkpoint import tiny_checkpoint


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "a.png", "red")


def command(factory, line):
    return run(factory, *line.split())


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.png")}


def paint(path):
    pixels = np.array(Image.open(path))
    pixels[30:36, 30:36] = (0, 200, 0, 255)
    Image.fromarray(pixels).save(path)
    return pixels


def test_from_a_mended_cutout_and_a_back_picture_to_redrawn_views_and_a_bake(capsys):
    toy = known_prop.toy_pipeline
    Path("front.png").write_bytes(known_prop.picture(600))
    Image.fromarray(known_prop.draw(camera_to_world([10], [180])[0], 200)).save("back.png")
    assert command(toy, "cutout front.png -o cut.png") == 0
    cutout = np.array(Image.open("cut.png"))
    cutout[280:320, 280:320] = (0, 200, 0, 255)
    Image.fromarray(cutout).save("cut.png")
    assert command(toy, "cutout front.png -o cut.png") == 1 and "has changed" in capsys.readouterr().err

    assert command(toy, "views cut.png --as-is --also 180=back.png --size 64 -o views") == 0
    views = read_views("views")
    assert views.references == {9, 20} and set(views.pictures) == {9, 20}
    assert (views.pictures[20][..., :3] == (0, 200, 0)).all(-1).sum() > 1000

    painting, before = paint("views/11.png"), files("views")
    assert command(toy, "views views --redraw 8-13 -o views") == 0
    after = files("views")
    assert all(after[name] == before[name] for name in before if name[:2] not in ("08", "10", "11", "12", "13"))
    assert np.array_equal(read_views("views").rgba[11], painting)
    assert "kept, not redrawn: 9, 11" in capsys.readouterr().err
    assert command(toy, "views front.png --size 64 -o views") == 1 and "would be lost" in capsys.readouterr().err

    small = "--triangles 600 --texture-size 64"
    assert command(toy, f"reconstruct views -o prop.glb --master prop.master {small}") == 0
    assert command(toy, f"bake prop.master -o again/prop.glb {small}") == 0
    assert Path("again/prop.glb").read_bytes() == Path("prop.glb").read_bytes()
    assert command(toy, "bake prop.master -o dense.obj --dense") == 0
    dense, prop = (trimesh.load(name, force="mesh") for name in ("dense.obj", "prop.glb"))
    assert len(dense.faces) > 3000 and np.abs(dense.bounds - prop.bounds).max() < 0.03
    assert command(toy, "bake prop.master -o own.glb --onto prop.glb --texture-size 128") == 0
    assert np.allclose(trimesh.load("own.glb", force="mesh").bounds, prop.bounds)


def test_a_redraw_through_the_real_networks_changes_only_its_views():
    write_views(known_prop.views(), "views")
    checkpoint = tiny_checkpoint()
    assert command(None, f"views views --redraw 8-9 --steps 2 --device cpu --checkpoint {checkpoint} -o new") == 0
    before, after = files("views"), files("new")
    assert sorted(name for name in before if before[name] != after[name]) == ["08.png", "09.png"]


@pytest.mark.parametrize("remote", [False, True])
def test_the_master_is_kept_and_baked_without_building_again(journal, tmp_path, remote, capsys):
    with journal.server(tmp_path / "server", {}) if remote else nullcontext() as server:
        place = f"--backend {server.address.line()}" if remote else ""
        assert command(journal.factory(), f"generate a.png -o a.glb --master a.master {place}") == 0
        assert capsys.readouterr().out.split() == ["a.master", "a.glb"]
        assert command(journal.factory(), f"bake a.master -o b.glb --triangles 800 --lods 1 {place}") == 0
        assert command(journal.factory(), f"bake a.master -o c.glb --onto a.glb {place}") == 0
        assert command(journal.factory(), f"bake a.master -o d.glb --dense {place}") == 0
    assert [mesh_colour(name) for name in ("b.glb", "b_LOD1.glb", "c.glb", "d.glb")] == ["red"] * 4
    _, smaller, own = journal.calls("bake")
    assert (smaller["options"]["triangles"], own["onto"]) == (800, 8)
    assert len(journal.calls("props")) == len(journal.calls("dense")) == 1


def test_a_servers_job_is_baked_by_its_id_and_its_master_can_be_fetched(tmp_path, capsys):
    with LightBackend(tmp_path / "server") as server:
        place = f"--backend {server.address.line()}"
        assert command(None, f"generate a.png -o a.glb --size 64 --texture-size 64 {place}") == 0
        assert command(None, f"jobs {place}") == 0
        job = capsys.readouterr().out.split()[1]
        assert command(None, f"bake {job} -o b.glb --texture-size 64 {place}") == 0
        assert Path("b.glb").stat().st_size == Path("a.glb").stat().st_size and server.count("master") == 1
        assert command(None, f"jobs fetch {job} --master a.master {place}") == 0
        assert command(None, f"bake a.master -o c.glb {place}") == 0
        assert command(None, f"cutout a.png -o cut.png {place}") == 0 and Image.open("cut.png").mode == "RGBA"

        write_views(known_prop.views(), "views")
        assert command(None, f"views views --redraw 8,9 --skip 3 -o new {place}") == 0
    before, after = files("views"), files("new")
    assert sorted(name for name in before if before[name] != after[name]) == ["08.png", "09.png"]
    assert read_views("new").skipped == {3}


def test_a_rerun_with_another_back_picture_does_not_take_up_the_earlier_views(journal):
    write_picture(Path("back.png"), "blue")
    line = "generate a.png -o a.glb --also 180=back.png"
    assert command(journal.factory(red="refuse"), line) == command(journal.factory(red="refuse"), line) == 1
    write_picture(Path("back.png"), "green")
    assert command(journal.factory(), line) == 0 and len(journal.calls("views")) == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("generate a.png -o p.glb --also back.png", "such as 180=back.png"),
        ("generate a.png -o p.glb --also nan=a.png", "azimuth must be a number"),
        ("generate a.png -o p.glb --also 180=a.png --also 175,20=a.png", "Two pictures fall on one camera"),
        ("generate a.png -o p.glb --also 180=missing.png", "missing.png"),
        ("generate a.png -o p.glb --also 180=a.png --model sv3d_u", "--also does not apply to sv3d_u"),
        ("generate a.png -o out --master m", "--master does not apply to a batch"),
        ("generate a.png -o p.glb --master a.png", "would replace the input"),
        ("generate a.png -o p.obj --master p.mtl", "not a mesh or a texture"),
        ("generate turn.mp4 -o p.glb", "is a video"),
        ("views views --redraw 30 -o new", "no view 30"),
        ("views views --redraw 20 -o new", "Nothing is left to redraw"),
        ("views views --redraw 8 --size 128 -o new", "--size does not apply"),
        ("views views --steps 8 -o new", "without --redraw"),
        ("cutout a.png -o a.png", "a.png is in the way"),
        ("bake a.png -o p.glb --symmetric", "settled when the master was built"),
        ("bake a.png -o p.glb --dense --triangles 900", "--triangles does not apply with --dense"),
        ("bake a.png -o p.glb --onto a.png", "Export it as .glb or .obj"),
        ("bake missing.master -o p.glb", "missing.master"),
    ],
)
def test_a_mistake_gets_one_line_before_any_model_loads(journal, line, words, capsys):
    write_views(square_views("blue"), "views")
    assert command(journal.factory(), line) in (1, 2)
    message = capsys.readouterr().err
    assert words in message and message.count("\n") == 1 and not journal.calls("load")
