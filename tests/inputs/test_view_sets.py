import json
import math
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import known_prop
from orbitmesh.inputs.elevation import static_cameras
from orbitmesh.inputs.picture import on_white
from orbitmesh.inputs.views import check_views, read_views, views_from_frames, write_views
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import FOV_DEG, Orbit, camera_to_world

DATA = Path(__file__).with_name("data")
SIZE = 96
SINE = known_prop.views(size=SIZE)
STATIC = known_prop.views(Orbit.named("static", 20), SIZE)
FOCAL = SIZE / 2 / math.tan(math.radians(FOV_DEG / 2))
NOISE = np.random.default_rng(0).integers(0, 256, (21, 64, 64, 3), np.uint8)


def assert_same(views, truth, overlap=0.97):
    assert views.rgba.shape == truth.rgba.shape
    assert views.fov_deg == pytest.approx(truth.fov_deg)
    assert np.allclose(views.camera_to_world, truth.camera_to_world, atol=0.04)
    a, b = views.rgba[..., 3], truth.rgba[..., 3]
    assert (np.minimum(a, b).sum((1, 2)) / np.maximum(a, b).sum((1, 2))).min() > overlap
    assert np.median(np.abs(views.rgba.astype(int) - truth.rgba)[b == 255][:, :3]) <= 3


def assert_shows_the_prop(views, scale=1, shift=0):
    """Every pixel's alpha agrees with a ray cast at the prop through the returned camera."""
    size = views.rgba.shape[1]
    span = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(np.radians(views.fov_deg / 2))
    x, y = np.meshgrid(span, -span)
    for frame, pose in zip(views.rgba, views.camera_to_world, strict=True):
        rays = np.stack([x, y, -np.ones_like(x)], -1) @ pose[:3, :3].T
        offsets = known_prop.CENTRES - (pose[:3, 3] - shift) / scale
        along = rays @ offsets.T / np.linalg.norm(rays, axis=-1, keepdims=True)
        hit, shown = ((offsets**2).sum(1) - along**2 < known_prop.RADII**2).any(-1), frame[..., 3] > 127
        assert (hit & shown).sum() / (hit | shown).sum() > 0.96


def save_frames(folder, frames, name="{:02}.png", start=0):
    for number, frame in enumerate(frames, start):
        path = folder / name.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(path)
    return folder


def describe(folder, path="{:02}.png", poses=SINE.camera_to_world, name="transforms.json", encoding="utf-8", **fields):
    frames = [{"file_path": path.format(i), "transform_matrix": pose.tolist()} for i, pose in enumerate(poses)]
    (folder / name).write_text(
        json.dumps((fields or {"camera_angle_x": math.radians(FOV_DEG)}) | {"frames": frames}), encoding
    )
    return folder


def save_video(path, frames, full_range=False, **options):
    with av.open(path, "w", options=options) as video:
        stream = video.add_stream("libx264", 7, options={"crf": "15"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = "yuvj420p" if full_range else "yuv420p"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())
    return path


def save_animation(path, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, duration=140, quality=90)
    return path


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_written_folder_reads_back_exactly(tmp_path):
    write_views(SINE, tmp_path / "new" / "我的 views")
    views = read_views(tmp_path / "new" / "我的 views")
    assert np.array_equal(views.rgba, SINE.rgba) and np.allclose(views.camera_to_world, SINE.camera_to_world)
    assert views.fov_deg == pytest.approx(FOV_DEG)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["我的 views"]
    assert Image.open(tmp_path / "new" / "我的 views" / "preview.gif").n_frames == 21


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ("train/r_{}.png", "./train/r_{}"),
        ("train/{:04}.png", "train\\{:04}.png"),
        ("images/a.{}.PNG", "images/a.{}"),
        ("images/{}.png", "C:\\Users\\me\\scene\\images\\{}.png"),
        ("{}.png", "/home/me/scene/{}.png"),
    ],
)
def test_paths_as_other_tools_write_them(stored, written, tmp_path):
    describe(save_frames(tmp_path, SINE.rgba, stored), written, name="transforms_train.json", encoding="utf-8-sig")
    assert np.array_equal(read_views(tmp_path).rgba, SINE.rgba)


def test_pictures_outside_the_folder_are_not_read(tmp_path):
    (save_frames(tmp_path, SINE.rgba) / "set").mkdir()
    with pytest.raises(OrbitmeshError, match="which is not in"):
        read_views(describe(tmp_path / "set", "../{:02}.png"))


def test_cameras_stay_in_the_files_frame_and_scale(tmp_path):
    poses = SINE.camera_to_world.copy()
    poses[:, :3, 3] = poses[:, :3, 3] * 7 + [3, -2, 10]
    scaled_object = poses * [0.5, 0.5, 0.5, 1]
    views = read_views(describe(save_frames(tmp_path, on_white(SINE.rgba)), poses=scaled_object) / "transforms.json")
    assert np.allclose(views.camera_to_world, poses)
    assert_shows_the_prop(views, 7, [3, -2, 10])


@pytest.mark.parametrize("opaque", [False, True])
def test_off_centre_oblong_frames_with_nerfstudio_intrinsics(opaque, tmp_path):
    frames = np.pad(SINE.rgba, ((0, 0), (0, 10), (50, 4), (0, 0)))
    save_frames(tmp_path, on_white(frames) if opaque else frames)
    lens = {"fl_x": 2 * FOCAL, "fl_y": 2 * FOCAL, "cx": 196, "cy": 96, "w": 300, "h": 212}  # before halving
    views = read_views(describe(tmp_path, camera_model="OPENCV", **lens))
    assert views.rgba.shape[1:] == (196, 196, 4)
    assert_shows_the_prop(views)


def test_lens_distortion_is_removed(tmp_path):
    matrix = np.array([[FOCAL, 0, SIZE / 2 - 0.5], [0, FOCAL, SIZE / 2 - 0.5], [0, 0, 1]])
    x, y = cv2.initInverseRectificationMap(
        matrix, np.array([-1.5, 0, 0, 0]), np.eye(3), matrix, (SIZE, SIZE), cv2.CV_32FC1
    )
    save_frames(tmp_path, [cv2.remap(frame, x, y, cv2.INTER_LINEAR) for frame in SINE.rgba])
    assert_shows_the_prop(read_views(describe(tmp_path, fl_x=FOCAL, k1=-1.5)))


def test_large_frames_are_scaled_down(tmp_path):
    frames = [cv2.resize(frame, (1100, 1100)) for frame in SINE.rgba[::6]]
    views = read_views(describe(save_frames(tmp_path, frames, "{}.tga"), "{}", SINE.camera_to_world[::6]))
    assert views.rgba.shape == (4, 1024, 1024, 4) and views.fov_deg == pytest.approx(FOV_DEG)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"camera_angle_x": 33.8}, "radians"),
        ({"camera_angle_x": "0.59"}, "must be a positive number"),
        ({"aabb_scale": 1}, "no field of view"),
        ({"fl_x": 100, "camera_model": "OPENCV_FISHEYE"}, "fisheye"),
        ({"fl_x": 100, "w": 200, "h": 100}, "states 200x100"),
        ({"fl_x": 100, "orbitmesh_version": 3}, "format 3"),
        ({"poses": SINE.camera_to_world * [1, -1, -1, 1]}, "do not face"),
        ({"poses": SINE.camera_to_world * [-1, 1, 1, 1]}, "mirrored"),
        ({"poses": SINE.camera_to_world[:, :3, :3]}, "4 rows of 4"),
        ({"poses": SINE.camera_to_world[:2]}, "at least 4"),
        ({"poses": SINE.camera_to_world.repeat(20, 0)}, "limit of 400"),
        ({"path": "lost/{}"}, "'lost/0', which is not in"),
    ],
)
def test_a_faulty_transforms_file_is_refused_by_its_cause(fields, message, tmp_path):
    with pytest.raises(OrbitmeshError, match=message):
        read_views(describe(save_frames(tmp_path, SINE.rgba), **fields))


@pytest.mark.parametrize("version", [1, 1.0, "1"])
def test_the_version_may_be_respelt_by_another_json_tool(version, tmp_path):
    views = read_views(describe(save_frames(tmp_path, SINE.rgba), orbitmesh_version=version, camera_angle_x=0.6))
    np.testing.assert_array_equal(views.rgba, SINE.rgba)


def test_a_key_given_twice_is_refused(tmp_path):
    file = describe(save_frames(tmp_path, SINE.rgba)) / "transforms.json"
    file.write_text('{"camera_angle_x": 0.7, ' + file.read_text()[1:])
    with pytest.raises(OrbitmeshError, match='"camera_angle_x" twice'):
        read_views(tmp_path)


def test_frames_in_natural_order_among_stray_files(tmp_path):
    save_frames(tmp_path, on_white(STATIC.rgba), "frame {}.PNG", start=1)
    for stray in ("input.png", "sheet_2.jpg", "._frame 1.png", "Thumbs.db", "frame 22.txt", "frame 3 (1).png"):
        (tmp_path / stray).write_bytes(b"stray")
    events = []
    assert_same(read_views(tmp_path, report=events.append), STATIC)
    assert ["Estimated the camera's elevation" in event.text for event in events] == [True]


@pytest.mark.parametrize(("count", "clockwise"), [(8, False), (50, False), (21, True)])
def test_other_counts_and_directions(count, clockwise, tmp_path):
    poses = static_cameras(-15, count, clockwise)
    truth = ViewSet(np.stack([known_prop.draw(pose, 128) for pose in poses]), poses)
    assert_same(read_views(save_frames(tmp_path, truth.rgba)), truth)


def test_an_input_view_at_both_ends_counts_once(tmp_path):
    assert_same(read_views(save_frames(tmp_path, [STATIC.rgba[-1], *STATIC.rgba])), STATIC)


def test_a_clip_that_plays_there_and_back_gives_its_one_turn():
    events = []
    views = read_views(DATA / "there_and_back.webp", report=events.append)
    assert np.allclose(views.camera_to_world, static_cameras(15, 21), atol=0.04)
    assert "then backwards" in events[0].text


@pytest.mark.parametrize(
    "order",
    [[*range(21), *range(20, -1, -1)], [*range(21), *range(21)], [20, *range(21), *range(21), *range(21)]],
    ids=["turning frame twice", "two turns", "three turns and the input view"],
)
def test_views_that_are_shown_again_count_once(order, tmp_path):
    assert_same(read_views(save_frames(tmp_path, STATIC.rgba[order])), STATIC)


def test_an_object_that_looks_the_same_from_behind_keeps_its_whole_turn(tmp_path):
    poses, frames = static_cameras(20, 24), np.zeros((24, 128, 128, 4), np.uint8)
    corners = np.array([(x, y, z) for x in (-0.35, 0.35) for y in (-0.15, 0.15) for z in (-0.25, 0.25)])
    for frame, pose in zip(frames, poses, strict=True):
        seen = (corners - pose[:3, 3]) @ pose[:3, :3]
        pixels = seen[:, :2] * [1, -1] / -seen[:, 2:] * FOCAL * 128 / SIZE + 63.5
        cv2.fillConvexPoly(frame, cv2.convexHull(np.rint(16 * pixels).astype(np.int32)), (200, 90, 40, 255), shift=4)
    assert np.allclose(read_views(save_frames(tmp_path, frames)).camera_to_world, poses, atol=0.06)


@pytest.mark.parametrize(("swing", "cycles", "turns"), [(10, 1, 1), (10, 2, 1), (0, 0, 2), (0, 0, 0.5)])
def test_other_paths_are_not_taken_for_one_level_turn(swing, cycles, turns, tmp_path):
    along = np.arange(1, 22) / 21
    poses = camera_to_world(10 + swing * np.sin(2 * np.pi * cycles * along), 360 * turns * along)
    with pytest.raises(OrbitmeshError, match="--orbit"):
        read_views(save_frames(tmp_path, [known_prop.draw(pose, 128) for pose in poses]))


def test_a_wavy_orbit_of_a_boxy_object_asks_for_its_path():
    with pytest.raises(OrbitmeshError, match="--orbit"):
        read_views(DATA / "wavy_orbit.webp")


def test_a_moving_elevation_needs_its_orbit(tmp_path):
    save_frames(tmp_path, SINE.rgba)
    with pytest.raises(OrbitmeshError, match=r"constant elevation.*--orbit"):
        read_views(tmp_path)
    assert_same(read_views(tmp_path, orbit=Orbit.named()), SINE)
    events = []
    assert np.allclose(read_views(tmp_path, 20, report=events.append).camera_to_world, STATIC.camera_to_world)
    assert "may be poor" in events[0].text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "07.png").unlink(), "06.png is followed by 08.png"),
        (lambda folder: (folder / "07.png").write_bytes(b"x"), "07.png is not an image"),
        (lambda folder: Image.new("RGB", (20, 20)).save(folder / "07.png"), "one size"),
        (lambda folder: Image.new("RGB", (SIZE, SIZE)).save(folder / "07.png"), r"view 7 \(of 0 to 20\) is blank"),
        (lambda folder: save_frames(folder, STATIC.rgba, "mask{}.png"), "two series"),
        (lambda folder: save_frames(folder, NOISE), "show no object"),
        (lambda folder: [path.unlink() for path in folder.iterdir()], "no numbered frames"),
    ],
)
def test_a_faulty_folder_is_refused_by_its_cause(spoil, message, tmp_path):
    spoil(save_frames(tmp_path, STATIC.rgba))
    with pytest.raises(OrbitmeshError, match=message):
        read_views(tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder, frames: save_animation(folder / "orbit.gif", frames),
        lambda folder, frames: save_animation(folder / "orbit.WEBP", frames),
        lambda folder, frames: save_video(folder / "orbit.mp4", frames),
        lambda folder, frames: save_video(folder / "orbit.mp4", frames, full_range=True),
        lambda folder, frames: save_video(folder / "orbit.mov", frames[np.arange(90) * 21 // 90]),
    ],
    ids=["gif", "webp", "mp4", "full range", "30 frames a second"],
)
def test_animations_and_videos(write, tmp_path):
    assert_same(read_views(write(tmp_path, on_white(STATIC.rgba))), STATIC, overlap=0.96)


def test_a_letterboxed_video(tmp_path):
    frames = on_white(np.pad(STATIC.rgba, ((0, 0), (0, 0), (32, 32), (0, 0))))
    assert_shows_the_prop(read_views(save_video(tmp_path / "wide.mp4", frames), 20))


@pytest.mark.parametrize("name", ["orbit.gif", "orbit.webp"])
def test_frames_that_the_writer_merged_are_restored(name, tmp_path):
    order = [0, 1, 2, 2, 2, *range(5, 21)]
    path = save_animation(tmp_path / name, on_white(STATIC.rgba[order]))
    assert Image.open(path).n_frames == 19
    assert_same(read_views(path, 20), ViewSet(STATIC.rgba[order], STATIC.camera_to_world), overlap=0.96)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.mp4", "streaming.mp4"])
def test_a_truncated_clip_is_refused(name, tmp_path):
    path, frames = tmp_path / name, on_white(STATIC.rgba)
    if name.endswith("mp4"):
        save_video(path, frames, movflags="+faststart" if "streaming" in name else "0")
    else:
        save_animation(path, frames)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(OrbitmeshError, match=r"truncated|damaged"):
        read_views(path)


def test_a_missing_file_and_a_single_picture(tmp_path):
    with pytest.raises(OrbitmeshError, match="No such file"):
        read_views(tmp_path / "lost.mp4")
    with pytest.raises(OrbitmeshError, match="orbitmesh generate"):
        read_views(save_frames(tmp_path, SINE.rgba[:1]) / "00.png")


@pytest.mark.parametrize("orbit", [Orbit.named(), None])
@pytest.mark.parametrize("frames", [NOISE, NOISE * 0 + 255], ids=["noise", "blank"])
def test_frames_without_an_object_are_written_but_not_reconstructed(frames, orbit, tmp_path):
    views = views_from_frames(frames, orbit)
    assert np.array_equal(on_white(views.rgba), frames)
    write_views(views, tmp_path)
    for refuse in (lambda: check_views(views), lambda: read_views(tmp_path)):
        with pytest.raises(OrbitmeshError, match="show no object"):
            refuse()


def test_generated_frames_without_an_orbit_get_an_estimated_one():
    assert_same(views_from_frames(on_white(STATIC.rgba), None), STATIC)


def test_an_object_cut_by_the_frame_is_announced():
    events = []
    views_from_frames(on_white(np.roll(STATIC.rgba, 25, 1)), Orbit.named("static", 20), events.append)
    assert "frame's edge" in events[0].text


def test_rewriting_replaces_our_files_and_keeps_the_users(tmp_path):
    write_views(SINE, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "99.png").write_text("mine too")
    write_views(ViewSet(STATIC.rgba[:5], STATIC.camera_to_world[:5]), tmp_path)
    ours = {"transforms.json", "preview.gif", *(f"0{view}.png" for view in range(5))}
    assert {path.name for path in tmp_path.iterdir()} == ours | {"notes.txt", "99.png"}
    assert np.array_equal(read_views(tmp_path).rgba, STATIC.rgba[:5])


def test_another_tools_files_are_not_overwritten(tmp_path):
    before = contents(describe(save_frames(tmp_path, SINE.rgba)))
    with pytest.raises(OrbitmeshError, match="did not write"):
        write_views(STATIC, tmp_path)
    with pytest.raises(OrbitmeshError, match="Cannot write"):
        write_views(STATIC, tmp_path / "00.png")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("owner", "method", "call"), [(Image.Image, "save", 5), (Path, "rename", 5), (Path, "rename", 35)]
)
def test_a_failed_write_leaves_the_folder_as_it_was(owner, method, call, error, tmp_path, monkeypatch):
    write_views(SINE, tmp_path)
    before, original, calls = contents(tmp_path), getattr(owner, method), []

    def failing(*args, **kwargs):
        calls.append(args)
        if len(calls) == call:
            raise error
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, failing)
    with pytest.raises((OrbitmeshError, KeyboardInterrupt)):
        write_views(STATIC, tmp_path)
    assert contents(tmp_path) == before
