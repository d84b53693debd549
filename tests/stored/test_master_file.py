"""A master comes back as it was written, and one that is damaged is told by its cause."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch

import known_prop
from orbitmesh.asset.build import build_props
from orbitmesh.reconstruct.master import FORMAT_VERSION, Master
from orbitmesh.render.colour import to_srgb
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def master():
    return known_prop.toy_pipeline().master(known_prop.views(size=64), MeshOptions())


def changed(name, change):
    def spoil(data):
        arrays = dict(np.load(io.BytesIO(data)))
        arrays[name] = change(arrays[name])
        file = io.BytesIO()
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
        return file.getvalue()

    return spoil


def with_a_byte_flipped(data):
    spoilt = bytearray(data)
    spoilt[len(data) // 2] ^= 0xFF
    return bytes(spoilt)


def test_every_array_comes_back(master):
    first, again = (np.load(io.BytesIO(data)) for data in (master, Master.from_bytes(master, CPU).to_bytes()))
    assert first.files == again.files
    assert all(np.array_equal(first[name], again[name]) for name in first)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: known_prop.picture(), "not a master"),
        (changed("version", lambda _: None), "not a master"),
        (changed("version", lambda version: version + 1), f"in format {FORMAT_VERSION + 1}"),
        (lambda data: data[: len(data) // 2], "cut short or was changed"),
        (with_a_byte_flipped, "cut short or was changed"),
        (changed("faces", lambda _: None), "cut short or was changed"),
        (changed("faces", lambda faces: faces.astype(object)), "cut short or was changed"),  # a pickle is never loaded
        (changed("faces", np.float32), "wrong type"),
        (changed("faces", lambda faces: faces + 1), "a vertex that does not exist"),
        (changed("vertices", lambda vertices: vertices[:-1]), "sizes do not match"),
        (changed("vertices", lambda vertices: vertices * np.nan), "not a finite number"),
    ],
)
def test_a_damaged_master_is_refused_with_the_cause(master, spoil, words):
    with pytest.raises(OrbitmeshError, match=words):
        Master.from_bytes(spoil(master), CPU)


def test_a_stored_master_of_format_1_opens_whole_and_bakes():
    stored = Master.from_bytes(Path(__file__).with_name("master_v1.zip").read_bytes(), CPU)
    (prop,) = build_props(stored, MeshOptions(triangles=1000, texture_size=64, origin="orbit"))
    assert np.abs(known_prop.distance(prop.vertices)).mean() < 0.015
    top = stored.vertices[:, 2].argmax().expand(1, 3)
    blue = 255 * to_srgb(stored.material(top, torch.full((1, 3), 1 / 3)).albedo[0]).numpy()
    assert np.abs(blue - known_prop.BALLS["top"][2]).max() < 25
