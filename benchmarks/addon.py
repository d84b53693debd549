"""Times the add-on's tick and its mesh import, in a real Blender that talks to a real server on loopback.

python benchmarks/addon.py [--blender 4.2|4.5|newest]
"""

import argparse
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

TEXTURE_SIZES = (1024, 2048)
IMPORTS = 7


def torus(texture_size):
    """100,000 triangles. The textures are the example picture with grain, so that they take as long as real ones."""
    from PIL import Image

    from orbitmesh_protocol.prop import Prop

    u, v = np.meshgrid(np.arange(250) / 250, np.arange(200) / 200, indexing="ij")
    radius, turn = 0.35 + 0.15 * np.cos(2 * np.pi * v), 2 * np.pi * u
    vertices = np.stack([radius * np.cos(turn), radius * np.sin(turn), 0.15 * np.sin(2 * np.pi * v)], -1)
    index = np.arange(u.size).reshape(u.shape)
    a, b, c, d = (np.roll(index, shift, (0, 1)).ravel() for shift in ((0, 0), (-1, 0), (-1, -1), (0, -1)))
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    picture = Image.open(Path(__file__).parents[1] / "examples" / "picture.png").convert("RGB")
    pixels = np.array(picture.resize((texture_size, texture_size)))
    file = io.BytesIO()
    Image.fromarray(pixels ^ np.random.default_rng(0).integers(0, 4, pixels.shape, np.uint8)).save(file, "PNG")
    textures = dict.fromkeys(("albedo", "normal", "orm"), file.getvalue())
    ring = 0.35 * np.stack([np.cos(turn), np.sin(turn), 0 * turn], -1)
    normals = ((vertices - ring) / 0.15).reshape(-1, 3)[faces]
    return Prop(vertices.reshape(-1, 3), faces, np.stack([u, v], -1).reshape(-1, 2)[faces], textures, normals)


def row(name, timings, target):
    wall, cpu = 1000 * np.transpose(timings)
    figures = " | ".join(f"{ms:.2f} ms" for ms in (*np.percentile(wall, [50, 99, 100]), cpu.max()))
    print(f"| {name} | {len(timings)} | {figures} | {target} |")


def timed(function):
    """Seconds on the clock, and on this thread's CPU. The gap between them is time lost to other processes."""
    wall, cpu = time.perf_counter(), time.thread_time()
    function()
    return time.perf_counter() - wall, time.thread_time() - cpu


def in_blender():
    import bpy
    from extension import connect, generate, leave, meshes, part, preferences, runtime, settings, settle

    def ticks(condition):
        seconds = []
        while condition(seconds):
            seconds.append(timed(part("timer").tick))
            time.sleep(part("timer").BUSY_S)
        return seconds

    bpy.ops.wm.read_homefile(use_empty=True)
    preferences().address = os.environ["ADDRESS"]
    connect()
    settings().image = bpy.data.images.load(str(Path(__file__).parents[1] / "examples" / "picture.png"))
    bpy.ops.orbitmesh.add_orbit()
    for _ in range(20):
        settle(generate(views_only=True))

    print(f"Blender {bpy.app.version_string}, {os.cpu_count()} cores\n")
    print(
        "| What | Samples | Median | 99th percentile | Worst | Worst CPU time | Target |\n|---|---|---|---|---|---|---|"
    )
    row("Idle tick, with a path and 20 jobs", ticks(lambda seconds: len(seconds) < 300), "5 ms")
    for size in TEXTURE_SIZES:
        bpy.data.batch_remove(meshes())
        settings().texture_size = str(size)  # the light pipeline's texture is noise, so it is large
        entry, downloading = settle(generate()), []
        for _ in range(10):
            runtime().jobs.fetch(entry, bpy.context.scene)
            downloading += ticks(lambda _, job=entry: not job.landing)[:-1]  # the last tick starts the import
            settle(entry)
        row(f"Tick while downloading {entry.job.props[0].size / 1e6:.0f} MB", downloading, "5 ms")
    for size in TEXTURE_SIZES:
        data = Path(f"{size}.prop").read_bytes()

        def steps(data=data):
            arrival = part("mesh_import").NewProp()
            levels = yield from arrival.read([data])
            arrival.land(bpy.context.scene, entry.job, levels)
            bpy.context.view_layer.update()
            yield

        longest, whole = [], []
        for _ in range(IMPORTS):
            bpy.ops.wm.read_homefile(use_empty=True)
            bpy.ops.ed.undo_push()
            importing, seconds = steps(), []
            while not meshes():
                seconds.append(timed(importing.__next__))
            longest.append(np.max(seconds, 0))
            whole.append(np.sum(seconds, 0))
        row(f"Longest tick in importing 100,000 triangles and three {size} px textures", longest, "200 ms")
        row(f"All {len(seconds)} ticks of that import together", whole, "")
    leave(0)


def main():
    from backend_process import Backend
    from blender_envs import BLENDERS, blender_python, build_zip, run_in_blender

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blender", choices=BLENDERS, default="4.5")
    python = blender_python(parser.parse_args().blender)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size in TEXTURE_SIZES:
            (folder / f"{size}.prop").write_bytes(torus(size).to_bytes())
        with Backend(folder / "server", "addon_pipelines:light", env={"LIGHT_PIPELINE": name}) as backend:
            script = [Path(__file__).resolve()]
            done = run_in_blender(python, script, build_zip(folder), folder, ADDRESS=backend.address.line())
    print("\n".join(line for line in done.stdout.splitlines() if done.returncode or line.startswith(("|", "Blender"))))
    sys.exit(done.returncode)


if __name__ == "__main__":
    in_blender() if "ADDON_ZIP" in os.environ else main()
