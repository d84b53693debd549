"""Directing views and baking again, as a client of a server does."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import known_prop
from light_backend import outcome, props, run, wait
from light_pipeline import MASTER_BYTES, Act, png, request, tetrahedron
from orbitmesh.inputs.example import example_orbit
from orbitmesh.inputs.packed_views import pack_views, unpack_views
from orbitmesh.inputs.picture import decode_picture, encode_png, on_white
from orbitmesh.inputs.views import write_views
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Refused
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit, camera_to_world
from orbitmesh_protocol.prop import OwnMesh
from orbitmesh_protocol.view_files import MAX_FILES, ViewFiles, is_orbit, unzip_files, zip_files, zip_folder

VIEWS = known_prop.views()
MESH = MeshOptions(texture_size=64)


def job_of(client, **fields):
    return outcome(client, wait(client, client.submit(**fields)).id)


def views_of(client, job):
    assert job.state == "done", job.error
    return unpack_views(wait(client, client.download(job.id, job.viewset)))


def test_views_are_painted_skipped_and_redrawn_in_new_jobs_and_the_earlier_ones_stay(client):
    rgba = VIEWS.rgba.copy()
    rgba[3] = np.roll(rgba[3], 8, 1)
    first = job_of(client, viewset=pack_views(type(VIEWS)(rgba, VIEWS.camera_to_world)))
    assert (first.suspects, first.references, len(first.views)) == ((3,), (20,), 21)

    painting = rgba[9].copy()
    painting[30:34, 30:34] = (0, 200, 0, 255)
    mended = job_of(client, views_of=first.id, painted={9: encode_png(painting)}, skip=[3])
    assert (mended.suspects, mended.references, mended.skipped) == ((), (9, 20), (3,))
    files = ViewFiles.from_bytes(wait(client, client.download(mended.id, mended.view_folder)))
    assert np.array_equal(decode_picture(files.pngs[9]), painting)
    assert np.allclose(files.camera_to_world, VIEWS.camera_to_world) and files.fov_deg == pytest.approx(33.8)

    redrawn = job_of(client, views_of=mended.id, redraw=range(8, 11), view_options=ViewOptions(), mesh_options=MESH)
    changed = (views_of(client, redrawn).rgba != views_of(client, mended).rgba).any((1, 2, 3))
    assert np.flatnonzero(changed).tolist() == [8, 10] and redrawn.skipped == (3,) and props(client, redrawn)
    assert job_of(client, views_of=redrawn.id, skip=()).skipped == ()
    assert np.array_equal(views_of(client, first).rgba, rgba)


def test_more_pictures_travel_with_a_picture_or_with_views_and_a_misfit_is_named(client):
    drawn = job_of(client, **request(mesh=False), also=[(180, None, png(seed=1)), (90, 0, png(seed=2))])
    assert drawn.references == (4, 9, 20)
    back = encode_png(known_prop.draw(camera_to_world([10], [180])[0], 150))
    job = job_of(client, viewset=pack_views(VIEWS), also=[(180, None, back)])
    assert job.references == (9, 20) and set(views_of(client, job).pictures) == {9}
    job = job_of(client, views_of=job.id, also=[(0.5, None, back)])
    assert job.state == "failed" and "Two pictures fall on one camera" in job.error


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (request() | {"also": [(180, None, png()), (176, None, png())]}, "one camera"),
        (request() | {"also": [(180, None, b"no picture")]}, "not an image"),
        (request() | {"skip": [3]}, "takes no skip"),
        ({"example": True, "redraw": [3]}, "view options"),
        ({"example": True, "painted": {-1: png()}}, "view's number"),
        ({"master": b"master"}, "needs mesh options"),
        ({"master": b"master", "mesh_options": MESH, "dense": True, "onto": b"mesh"}, "takes no onto"),
    ],
)
def test_what_cannot_be_is_refused_at_submission(client, fields, words):
    with pytest.raises(OrbitmeshError, match=words):
        wait(client, client.submit(**fields))


def test_a_job_can_end_at_the_cutout_without_the_view_model(backend, client):
    prepared = backend.count("prepare")
    job = job_of(client, picture=png(100), cutout_only=True)
    assert job.state == "done" and not job.views and backend.count("prepare") == prepared
    assert len(decode_picture(wait(client, client.download(job.id, job.cutout)))) == 100


def test_a_folder_an_animation_and_the_example_become_props(backend, client, tmp_path):
    write_views(VIEWS, tmp_path)
    (tmp_path / "holiday1.png").write_bytes(png())
    archive = zip_folder(tmp_path)
    assert "holiday1.png" not in unzip_files(archive)
    job = job_of(client, views_file=archive, mesh_options=MESH)
    assert props(client, job) and np.array_equal(views_of(client, job).rgba, VIEWS.rgba)
    kept = wait(client, client.download(job.id, job.view_folder))
    wrapped = zip_files({f"views/{name}": data for name, data in unzip_files(kept).items()})
    assert np.array_equal(views_of(client, job_of(client, views_file=wrapped)).rgba, VIEWS.rgba)

    job = job_of(client, views_file=(tmp_path / "preview.gif").read_bytes(), orbit=Orbit.named())
    assert np.allclose(views_of(client, job).camera_to_world, VIEWS.camera_to_world)
    assert not list(backend.data_dir.glob("jobs/*/.partial-*"))
    job = job_of(client, example=True, mesh_options=MESH)
    assert props(client, job) and job.view_folder and not job.suspects


def test_a_video_is_read_as_an_orbit(client, tmp_path):
    import imageio

    imageio.mimwrite(tmp_path / "orbit.mp4", list(on_white(known_prop.views(Orbit.named("static"), 128).rgba)))
    job = job_of(client, views_file=(tmp_path / "orbit.mp4").read_bytes(), elevation_deg=10)
    assert np.allclose(views_of(client, job).camera_to_world, Orbit.named("static").camera_to_world())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"not a video", "The file is truncated or is not a video"),
        (png(), "The file holds 1 frame"),
        (b"PK, but cut short", "archive of views is damaged"),
        (zip_files({f"{number}.png": b"" for number in range(MAX_FILES + 1)}), "past the limit"),
        (zip_files({f"../../{number}.png": b"x" for number in range(4)}), "0.png is not an image"),
    ],
    ids=range(5),
)
def test_a_file_that_holds_no_orbit_fails_by_name_and_leaves_nothing(backend, client, data, words):
    job = job_of(client, views_file=data)
    assert words in job.error and str(backend.data_dir) not in job.error
    assert not list(backend.folder.rglob("0.png"))


def test_an_orbit_is_told_from_a_picture(tmp_path):
    frames = [Image.fromarray(view) for view in VIEWS.rgba[:5]]
    for suffix in (".gif", ".webp", ".png"):
        frames[0].save(tmp_path / f"still{suffix}")
        frames[0].save(tmp_path / f"orbit{suffix}", save_all=True, append_images=frames[1:], loop=0)
        assert is_orbit(tmp_path / f"orbit{suffix}") and not is_orbit(tmp_path / f"still{suffix}")
    assert is_orbit(example_orbit()) and is_orbit(Path("turn.MP4")) and not is_orbit(Path("missing.png"))
    assert len(zipfile.ZipFile(io.BytesIO(zip_folder(example_orbit() / "transforms.json"))).namelist()) == 22


def test_a_bake_starts_from_a_stored_or_an_uploaded_master_and_rebuilds_nothing(backend, client):
    first = run(client)
    built, prepared = backend.count("master"), backend.count("prepare")
    again = job_of(client, master_of=first.id, mesh_options=MeshOptions(texture_size=64, lods=1))
    assert again.master == first.master and len(props(client, again)) == 2
    wait(client, client.delete(first.id))
    master = wait(client, client.download(again.id, again.master))
    assert job_of(client, master=master, mesh_options=MESH).props == first.props

    own = tetrahedron(7)
    onto = job_of(client, master_of=again.id, mesh_options=MESH, onto=OwnMesh(own.vertices, own.faces).to_bytes())
    assert np.array_equal(props(client, onto)[0].vertices, own.vertices)
    assert len(props(client, job_of(client, master_of=again.id, mesh_options=MeshOptions(lods=2), dense=True))) == 1
    assert (backend.count("master"), backend.count("prepare")) == (built, prepared)

    assert "cannot be baked onto" in job_of(client, master=master, mesh_options=MESH, onto=b"no mesh").error
    with pytest.raises(Refused, match="has no master"):
        job_of(client, master_of=run(client, Act.REFUSE).id, mesh_options=MESH)


def test_the_quota_counts_a_shared_master_once_and_drops_the_least_recently_used(start):
    backend, client = start(limits={"quota_bytes": 4 * MASTER_BYTES})
    options = {"mesh_options": MESH}

    def upload(number):
        job = job_of(client, master=f"{number}".encode().ljust(MASTER_BYTES), **options)
        return wait(client, client.mark_fetched(job.id)).id

    def listed():
        return {job.id for job in wait(client, client.list_jobs())}

    used, unused = upload(1), upload(2)
    bake = job_of(client, master_of=used, **options)
    assert listed() == {used, unused, bake.id}, "three masters and their props would not have fitted"
    newest = upload(3)
    assert listed() == {used, bake.id, newest}
    for job_id in listed():
        wait(client, client.delete(job_id))
    assert not list((backend.data_dir / "jobs").iterdir())
