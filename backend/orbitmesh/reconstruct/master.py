"""The master: the dense surface with its material, from which any prop can be baked, and the file that keeps it.

The file is a ZIP archive of NumPy arrays, which `numpy.load` opens: `version`, `vertices`, `faces`, and the fields of
`Texturing`.
"""

import io
import zipfile
import zlib
from dataclasses import dataclass, fields

import numpy as np
import torch

from orbitmesh_protocol.errors import OrbitmeshError

from .appearance.texturing import SURFACE_COLUMNS, Texturing
from .surface import Surface

FORMAT_VERSION = 1
MOST_BYTES = 1 << 30  # unpacked
_LEAST_VIEWS = 3
_TYPES = {"faces": np.int32, "sides": np.int32, "pixels": np.uint8, "view_weights": np.float32}
_TEXTURING = [field.name for field in fields(Texturing)]


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise OrbitmeshError(f"The master is damaged: {fault}. Fetch or build it again.")


@dataclass(frozen=True, eq=False)
class Master(Surface):
    material: Texturing

    def to_bytes(self) -> bytes:
        tensors = {"vertices": self.vertices, "faces": self.faces} | {
            name: getattr(self.material, name) for name in _TEXTURING
        }
        arrays = {name: tensor.cpu().numpy().astype(_TYPES.get(name, np.float32)) for name, tensor in tensors.items()}
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in ({"version": np.array(FORMAT_VERSION)} | arrays).items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device) -> "Master":
        arrays = _read_arrays(data)
        _check(arrays)
        tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        tensors |= {name: tensors[name].long() for name in ("faces", "sides")}
        return cls(tensors["vertices"], tensors["faces"], Texturing(**{name: tensors[name] for name in _TEXTURING}))


def _read_arrays(data: bytes) -> dict[str, np.ndarray]:
    not_a_master = OrbitmeshError("This is not a master. Keep one with --master when you build a prop.")
    if not data.startswith(b"PK"):
        raise not_a_master
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "version.npy" not in archive.namelist():
                raise not_a_master
            _require(sum(member.file_size for member in archive.infolist()) <= MOST_BYTES, "it unpacks to over 1 GB")

            def read(name: str) -> np.ndarray:
                return np.load(io.BytesIO(archive.read(f"{name}.npy")))

            if (version := int(read("version"))) != FORMAT_VERSION:
                raise OrbitmeshError(
                    f"The master is in format {version}, but this orbitmesh reads {FORMAT_VERSION}. Update orbitmesh."
                )
            return {name: read(name) for name in ("vertices", "faces", *_TEXTURING)}
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        TypeError,
        EOFError,
        NotImplementedError,
        RuntimeError,
    ) as error:
        raise OrbitmeshError(
            "The master is damaged: it is cut short or was changed. Fetch or build it again."
        ) from error


def _check(arrays: dict[str, np.ndarray]) -> None:
    _require(
        all(array.dtype == _TYPES.get(name, np.float32) for name, array in arrays.items()),
        "an array has the wrong type",
    )
    faces, sides, grain = arrays["faces"], arrays["sides"].astype(np.int64), arrays["grain"]
    count, views, grain_side = arrays["vertices"].size // 3, sides.size, round((grain.size / 3) ** 0.5)
    shapes = {
        "vertices": (count, 3),
        "faces": (faces.size // 3, 3),
        "surface": (count, sum(SURFACE_COLUMNS)),
        "view_weights": (count, views),
        "projections": (views, 3, 4),
        "sides": (views,),
        "pixels": (np.square(sides).sum(), 3),
        "grain": (3, grain_side, grain_side),
        "grain_scale": (),
    }
    _require(
        all(arrays[name].shape == shape and arrays[name].size for name, shape in shapes.items()),
        "its arrays' sizes do not match",
    )
    _require(views >= _LEAST_VIEWS and sides.min() > 1, "its pictures are missing")
    _require(faces.min() >= 0 and faces.max() < count, "a triangle names a vertex that does not exist")
    _require(
        all(np.isfinite(array).all() for array in arrays.values() if array.dtype == np.float32),
        "a value is not a finite number",
    )
