"""The examples in the Python reference run as they are written."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

import known_prop
import orbitmesh
from tiny_checkpoint import tiny_checkpoint

REFERENCE = Path(__file__).parents[2] / "docs" / "command-line.md"
PIPELINE_EXAMPLE, SV3D_EXAMPLE = re.findall(r"```python\n(.*?)```", REFERENCE.read_text("utf-8"), re.DOTALL)


def test_the_pipeline_example_writes_a_prop_and_its_lods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chest.png").write_bytes(known_prop.picture())
    toy = partial(orbitmesh.Pipeline, view_model=known_prop.KnownViews(), presets=known_prop.toy_presets())
    monkeypatch.setattr(orbitmesh, "Pipeline", toy)
    monkeypatch.setattr(orbitmesh, "ViewOptions", partial(orbitmesh.ViewOptions, size=64))
    monkeypatch.setattr(orbitmesh, "MeshOptions", partial(orbitmesh.MeshOptions, texture_size=128))
    exec(PIPELINE_EXAMPLE, {})
    counts = [len(trimesh.load(f"chest{suffix}.glb", force="mesh").faces) for suffix in ("", "_LOD1", "_LOD2")]
    assert 5000 >= counts[0] > counts[1] > counts[2]


def test_the_sv3d_example_draws_21_frames_that_end_in_the_picture():
    orbit = orbitmesh.Orbit.named()
    image = known_prop.frames(orbit, 64)[-1]
    given = {"orbitmesh": orbitmesh, "image": image, "tiny": tiny_checkpoint(), **vars(orbit)}
    exec(SV3D_EXAMPLE.replace('"sv3d_p.safetensors"', "tiny").replace("steps=50", "steps=1"), given)
    assert given["frames"].shape == (21, 64, 64, 3)
    np.testing.assert_array_equal(given["frames"][-1], image)
