"""Where each parameter of the diffusers and transformers modules lies in the official checkpoint."""

import re
from collections.abc import Callable

UNET = "model.diffusion_model."
CLIP = "conditioner.embedders.0.open_clip.model.visual."
ENCODER = "conditioner.embedders.1.encoder."
DECODER = "first_stage_model.decoder."

# CLIP's text side, and a second decoder that Stability's own sampler never runs.
UNUSED = re.compile(
    r"conditioner\.embedders\.(0\.open_clip\.model\.(?!visual\.)|1\.encoder\.(decoder|post_quant_conv)\.)"
)

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_CHILD = {"resnets": 0, "attentions": 1}
_RES_LAYERS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
_UNET: Rules = [
    (r"^conv_in", "input_blocks.0.0"),
    (r"^conv_norm_out", "out.0"),
    (r"^conv_out", "out.2"),
    (r"^time_embedding", "time_embed"),
    (r"^add_embedding", "label_emb.0"),
    (r"linear_1", "0"),
    (r"linear_2", "2"),
    (r"^down_blocks\.(\d)\.downsamplers\.0\.conv", lambda m: f"input_blocks.{3 * int(m[1]) + 3}.0.op"),
    (r"^down_blocks\.(\d)\.(\w+)\.(\d)", lambda m: f"input_blocks.{3 * int(m[1]) + int(m[3]) + 1}.{_CHILD[m[2]]}"),
    (r"^mid_block\.(\w+)\.(\d)", lambda m: f"middle_block.{2 * int(m[2]) + _CHILD[m[1]]}"),
    # The first level up has no attention, so its upsampler comes one place earlier.
    (r"^up_blocks\.(\d)\.upsamplers\.0", lambda m: f"output_blocks.{3 * int(m[1]) + 2}.{1 if m[1] == '0' else 2}"),
    (r"^up_blocks\.(\d)\.(\w+)\.(\d)", lambda m: f"output_blocks.{3 * int(m[1]) + int(m[3])}.{_CHILD[m[2]]}"),
    (r"spatial_res_block\.(\w+)", lambda m: _RES_LAYERS[m[1]]),
    (r"temporal_res_block\.(\w+)", lambda m: f"time_stack.{_RES_LAYERS[m[1]]}"),
    (r"temporal_transformer_blocks", "time_stack"),
]
_VAE: Rules = [
    (r"conv_norm_out", "norm_out"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"down_blocks", "down"),
    (r"up_blocks\.(\d)", lambda m: f"up.{3 - int(m[1])}"),
    (r"samplers\.0", "sample"),
    (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"resnets", "block"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
]
_CLIP: Rules = [
    (r"^vision_model\.(embeddings\.)?", ""),
    (r"^patch_embedding", "conv1"),
    (r"^position_embedding\.weight", "positional_embedding"),
    (r"^pre_layrnorm", "ln_pre"),
    (r"^post_layernorm", "ln_post"),
    (r"^visual_projection\.weight", "proj"),
    (r"^encoder\.layers", "transformer.resblocks"),
    (r"layer_norm(\d)", r"ln_\1"),
    (r"self_attn", "attn"),
    (r"[qkv]_proj\.", "in_proj_"),
    (r"fc1", "c_fc"),
    (r"fc2", "c_proj"),
]
_PARTS = {
    "unet": (UNET, _UNET),
    "clip": (CLIP, _CLIP),
    "encoder": (ENCODER + "encoder.", _VAE),
    "quant_conv": (ENCODER + "quant_conv.", _VAE),
    "decoder": (DECODER, _VAE),
}


def checkpoint_key(name: str) -> str:
    """The key that holds the parameter `name` of `Networks`."""
    part, _, key = name.partition(".")
    prefix, rules = _PARTS[part]
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return prefix + key
