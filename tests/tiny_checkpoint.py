"""A checkpoint with SV3D's key names at narrow widths, filled with the weights that made the goldens."""

import json
import os
import re
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

DATA = Path(__file__).parent / "sv3d" / "data"
CACHE = Path(__file__).parent.parent / ".cache"
SEED = 1

# Small weights before the norms keep their inputs small, which makes a wrong eps visible.
QUIET = re.compile(
    r"input_blocks\.0\.0|in_layers\.2|emb_layers|out_layers\.3|proj_in|to_out|net\.2"
    r"|time_pos_embed\.2|conv_in|conv[12]\.|attn_1\.proj_out"
)


def tiny_tensor(key, shape):
    normal = np.random.RandomState(zlib.crc32(key.encode()) ^ SEED).standard_normal(tuple(shape))
    if len(shape) >= 2:
        values = normal / np.sqrt(np.prod(shape[1:])) * (0.02 if QUIET.search(key) else 1)
    elif key.endswith("mix_factor"):
        values = normal
    elif key.endswith("weight"):
        values = 1 + 0.1 * normal
    else:
        values = 0.005 * normal
    return np.asarray(values).astype(np.float16)


def tiny_checkpoint(variant="sv3d_p"):
    """The path of the 139 MB file for "sv3d_p" or "sv3d_u", written on first use."""
    keys = (DATA / f"tiny_keys_{variant.removeprefix('sv3d_')}.json").read_bytes()
    recipe = zlib.crc32(keys + Path(__file__).read_bytes())
    path = CACHE / f"tiny_{variant}_{recipe:08x}.safetensors"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        save_file({key: tiny_tensor(key, shape) for key, shape in json.loads(keys).items()}, partial)
        partial.replace(path)
    return path
