"""Marigold-Normals, on a tiny random pipeline of the same shape that is served by the mock hub."""

import json

import diffusers
import numpy as np
import pytest
import torch
import transformers

from orbitmesh.inputs.normals import MarigoldNormals
from orbitmesh_protocol.errors import OrbitmeshError

CPU = torch.device("cpu")
FRAMES = np.random.RandomState(0).randint(0, 256, (3, 40, 48, 3), np.uint8)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marigold")
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    text = transformers.CLIPTextConfig(
        vocab_size=2, hidden_size=8, intermediate_size=8, num_hidden_layers=1, bos_token_id=0, eos_token_id=1
    )
    narrow = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pipeline = diffusers.MarigoldNormalsPipeline(
            unet=diffusers.UNet2DConditionModel(
                in_channels=8,
                down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
                cross_attention_dim=8,
                attention_head_dim=1,
                **narrow,
            ),
            vae=diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **narrow
            ),
            scheduler=diffusers.DDIMScheduler(prediction_type="v_prediction", timestep_spacing="trailing"),
            text_encoder=transformers.CLIPTextModel(text),
            tokenizer=transformers.CLIPTokenizer(vocabulary, [], model_max_length=77),
            prediction_type="normals",
            default_denoising_steps=2,
            default_processing_resolution=32,
        )
    pipeline.to(dtype=torch.float16).save_pretrained(folder, variant="fp16")
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    # The published tokenizer is in the older format, which transformers reads but no longer writes.
    return files | {
        "tokenizer/vocab.json": json.dumps(vocabulary).encode(),
        "tokenizer/merges.txt": b"#version: 0.2\n",
        "tokenizer/special_tokens_map.json": b"{}",
    }


@pytest.fixture(autouse=True)
def published(hub, repository):
    hub.files.update(repository)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_downloads_and_predicts_repeatable_unit_normals(device):
    events = []
    predict = MarigoldNormals.load(torch.device(device), events.append)
    done = []
    normals = predict(FRAMES, lambda: done.append(True))
    assert len(done) == len(FRAMES)
    assert {event.stage for event in events} == {"download", "load"}
    assert normals.shape == FRAMES.shape and normals.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(normals, axis=-1), 1, atol=1e-5)
    assert np.array_equal(normals, predict(FRAMES))
    assert not np.allclose(normals, predict(255 - FRAMES), atol=1e-3)
    assert predict.pipeline.device == CPU


def test_rows_columns_and_axes_pass_through_as_diffusers_documents_them(monkeypatch):
    """With networks that change nothing, a picture of normals must come back as those normals."""
    predict = MarigoldNormals.load(CPU)
    documented = " ".join(predict.pipeline.image_processor.visualize_normals.__doc__.split())
    directions = [part.partition(".")[0] for part in documented.split("Default direction is ")[1:]]
    assert directions == ["right", "top", "facing the observer"]

    y, x = np.mgrid[0.6:-0.6:32j, -0.6:0.6:32j]
    dome = np.stack([x, y, np.sqrt(1 - x**2 - y**2)], -1)[None]
    seen = []
    predict.pipeline.vae.encoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    monkeypatch.setattr(predict.pipeline.vae, "decode", lambda *_, **__: (seen.pop(),))
    np.testing.assert_allclose(predict(np.round((dome + 1) * 127.5).astype(np.uint8)), dome, atol=0.01)


def test_a_damaged_or_absent_model_is_a_clear_error(hub):
    name = "unet/diffusion_pytorch_model.fp16.safetensors"
    weights = hub.files.pop(name)
    with pytest.raises(OrbitmeshError, match="Could not download unet"):
        MarigoldNormals.load(CPU)
    hub.files[name] = weights[:1000]
    with pytest.raises(OrbitmeshError, match="Could not load Marigold-Normals"):
        MarigoldNormals.load(CPU)
