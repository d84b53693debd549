import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from orbitmesh.events import ignore
from orbitmesh.runtime.failures import explain
from orbitmesh.sv3d import checkpoint
from orbitmesh.sv3d.checkpoint import NotSV3D, Sizes, locate
from orbitmesh.sv3d.keys import CLIP, DECODER, UNET
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.networks import Networks
from orbitmesh_protocol.errors import OrbitmeshError
from tiny_checkpoint import DATA, tiny_checkpoint

META = Plan(torch.device("meta"))


def load_shapes(shapes):
    """The networks, and the keys that were read."""
    read = set()
    networks = Networks(Sizes.of(shapes))
    networks.load(shapes, lambda key: read.add(key) or torch.empty(shapes[key], device="meta"), META)
    return networks, read


@pytest.mark.parametrize("letter", "pu")
def test_the_full_size_key_lists_load_strictly(letter):
    shapes = json.loads((DATA / f"checkpoint_keys_{letter}.json").read_text())
    networks, read = load_shapes(shapes)
    assert Sizes.of(shapes) == Sizes(f"sv3d_{letter}")
    second_decoder = {key for key in shapes if ".1.encoder.decoder." in key or "post_quant_conv" in key}
    text_side = {key for key in shapes if "open_clip" in key and "visual" not in key}
    assert len(text_side) == 6
    assert read == set(shapes) - second_decoder - text_side
    assert sum(weight.numel() for weight in networks.parameters()) == sum(np.prod(shapes[key]) for key in read)


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        (UNET + "input_blocks.0.0.weight", None),
        (CLIP + "transformer.resblocks.1.attn.in_proj_bias", None),
        (UNET + "out.2.weight", [8, 64, 3, 3]),
        (UNET + "input_blocks.0.0.weight", []),
        (UNET + "input_blocks.1.1.transformer_blocks.1.norm1.weight", [64]),
    ],
)
def test_a_missing_misshapen_or_foreign_tensor_is_named(key, shape):
    shapes = json.loads((DATA / "tiny_keys_p.json").read_text()) | {key: shape}
    with pytest.raises(NotSV3D, match=key):
        load_shapes({name: size for name, size in shapes.items() if size is not None})


def refusal(path):
    with pytest.raises(OrbitmeshError) as caught:
        SV3D.load(path, "cpu")
    assert path.name in str(caught.value)
    return str(caught.value)


def test_a_file_that_lacks_a_key_is_refused(tmp_path):
    tensors = load_file(tiny_checkpoint())
    del tensors[DECODER + "mid.attn_1.q.bias"]
    save_file(tensors, tmp_path / "pruned.safetensors")
    assert f"lacks {DECODER}mid.attn_1.q.bias" in refusal(tmp_path / "pruned.safetensors")


@pytest.mark.parametrize("length", [0, 1000, 2_000_000])
def test_a_truncated_file_is_refused(tmp_path, length):
    with tiny_checkpoint().open("rb") as whole:
        (tmp_path / "cut.safetensors").write_bytes(whole.read(length))
    assert "truncated" in refusal(tmp_path / "cut.safetensors")


def test_other_files_are_refused(tmp_path):
    save_file({UNET + "label_emb.0.0.weight": np.zeros((4, 768), np.float16)}, tmp_path / "svd.safetensors")
    assert "another model" in refusal(tmp_path / "svd.safetensors")
    save_file({"features.0.weight": np.zeros(3, np.float16)}, tmp_path / "vgg.safetensors")
    assert "not a complete SV3D checkpoint" in refusal(tmp_path / "vgg.safetensors")
    (tmp_path / "page.safetensors").write_text("<html>Please log in</html>")
    assert "not a safetensors file" in refusal(tmp_path / "page.safetensors")
    assert "no checkpoint file" in refusal(tmp_path / "absent.safetensors")


def test_a_loaded_model_no_longer_depends_on_its_file(tmp_path):
    path = tmp_path / "float32.safetensors"
    save_file({key: values.astype(np.float32) for key, values in load_file(tiny_checkpoint()).items()}, path)
    decoder = SV3D.load(path, "cpu").autoencoder.decode
    before = [weight.clone() for weight in decoder.parameters()]
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert all(map(torch.equal, decoder.parameters(), before))


def test_a_small_paging_file_is_not_blamed_on_the_checkpoint(monkeypatch):
    def safe_open(*_, **__):
        raise OSError("The paging file is too small for this operation to complete. (os error 1455)")

    monkeypatch.setattr(checkpoint, "safe_open", safe_open)
    with pytest.raises(OSError) as caught:
        SV3D.load(tiny_checkpoint(), "cpu")
    assert "ran out of memory" in explain(caught.value)


def test_a_named_checkpoint_is_checked_and_not_downloaded(hub, tmp_path):
    assert locate("sv3d_u", tiny_checkpoint(), ignore) == tiny_checkpoint()
    with pytest.raises(OrbitmeshError, match="no checkpoint file"):
        locate("sv3d_p", tmp_path, ignore)
    assert not hub.requests
