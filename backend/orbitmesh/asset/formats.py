"""Which files a prop becomes, and their bytes. Nothing here touches the disk or imports torch."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from orbitmesh_protocol.engines import CONVENTIONS, Engine
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.file_layout import lay_out, level_name, single_word
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import PNG_SIGNATURE, Hull, Prop

from .gltf import encode_glb, image_format
from .textures import encode_png
from .wavefront import encode_mtl, encode_obj

SUFFIXES = (".glb", ".obj")
TEXTURE_ROLES = ("albedo", "normal", "orm")

_Plan = dict[Path, Callable[[], bytes]]


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise OrbitmeshError(f"Cannot tell which format to write {path} in. End its name in {' or '.join(SUFFIXES)}.")


def lod_path(path: Path, level: int) -> Path:
    return path.with_stem(level_name(path.stem, level))


def file_names(path: Path, options: MeshOptions) -> list[Path]:
    """Every file that a prop built with `options` becomes, `path` first."""
    nothing = np.empty((0, 3))
    hulls = (Hull(nothing, nothing),) * options.collision
    outline = Prop(nothing, nothing, nothing, dict.fromkeys(TEXTURE_ROLES, PNG_SIGNATURE), hulls=hulls)
    return list(_plan([outline] * (options.lods + 1), path, options.engine))


def encode_files(props: Sequence[Prop], path: Path, engine: str | None = None) -> dict[Path, bytes]:
    """The files of a prop and its levels of detail, `path` first.

    They are those of `file_names`, except that a level with textures of its own, as in format 1, brings its own files.
    """
    return {target: encode() for target, encode in _plan(props, path, engine).items()}


def _plan(props: Sequence[Prop], path: Path, engine_name: str | None) -> _Plan:
    check_format(path)
    engine, is_obj = CONVENTIONS[engine_name], path.suffix.lower() == ".obj"
    owners = [path if prop.textures == props[0].textures else lod_path(path, n) for n, prop in enumerate(props)]
    materials = {owner.stem: prop.textures for owner, prop in zip(owners, props, strict=True)}

    plan: _Plan = {}
    layout = lay_out(path.stem, path.suffix.lower(), engine_name, len(props), len(props[0].hulls), len(materials) > 1)
    for stem, contents in layout.items():
        meshes: dict[str, Prop | Hull] = {name: props[level] for name, level in contents.levels.items()}
        meshes |= {name: props[0].hulls[number] for name, number in contents.hulls.items()}
        material = next((owners[level].stem for level in contents.levels.values()), None)
        plan[path.with_stem(stem)] = partial(encode_obj if is_obj else encode_glb, meshes, material)
    if is_obj or engine_name:
        for material, textures in materials.items():
            plan |= _material_files(path.parent, single_word(material), textures, engine, is_obj)
    return plan


def _material_files(folder: Path, stem: str, textures: Mapping[str, bytes], engine: Engine, is_obj: bool) -> _Plan:
    names = {role: f"{stem}_{engine.texture_role(role)}.{image_format(data)}" for role, data in textures.items()}
    plan: _Plan = {folder / names[role]: partial(_converted, data, role, engine) for role, data in textures.items()}
    if is_obj:
        plan[folder / f"{stem}.mtl"] = partial(encode_mtl, stem, names, textures.get("orm"))
    return plan


def _converted(data: bytes, role: str, engine: Engine) -> bytes:
    if engine.texture_role(role) == role:
        return data
    return encode_png(engine.convert(role, np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))))
