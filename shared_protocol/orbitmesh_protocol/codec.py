"""Messages to frames and back. Decoding checks every field against its annotation and builds only listed types."""

import dataclasses
import functools
import json
import math
import struct
import types
from collections.abc import Iterable
from typing import Any, TypeVar, get_args, get_origin

from .errors import OrbitmeshError
from .messages import PIECE_BYTES, Refused

VERSION = 2
MAGIC = b"OMSH"
FRAME_BYTES = 2 * PIECE_BYTES
# ZeroMQ drops the connection without a word past this size, so frames a little too large still get a refusal.
SOCKET_BYTES = 2 * FRAME_BYTES

# Magic, protocol version, request id, length of the JSON. This prefix is the same in every version.
PREFIX = struct.Struct(">4sHQI")

T = TypeVar("T")


@functools.cache
def _fields(kind: type) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind)}


def to_json(record: object) -> str:
    return json.dumps(record, default=vars, separators=(",", ":"), allow_nan=False)


def from_json(kind: type[T], text: str | bytes) -> T:
    return _build(kind, _parse(text), kind.__name__)


def _parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise Refused("malformed", "The message is not valid JSON.") from None


def _build(kind: Any, value: Any, where: str) -> Any:
    found = type(value)
    if kind is int or kind is float:
        if (found is int and abs(value) < 2**63) or (found is kind is float and math.isfinite(value)):
            return value
    elif found is kind:
        return value
    elif isinstance(kind, types.UnionType):
        return None if value is None else _build(get_args(kind)[0], value, where)
    elif found is list and get_origin(kind) is tuple:
        item_kind = get_args(kind)[0]
        return tuple(_build(item_kind, item, where) for item in value)
    elif found is dict and dataclasses.is_dataclass(kind) and isinstance(kind, type):
        given = {name: _build(hint, value[name], name) for name, hint in _fields(kind).items() if name in value}
        try:
            return kind(**given)
        except TypeError:
            missing = ", ".join(name for name in _fields(kind) if name not in given)
            raise Refused("malformed", f"{kind.__name__} needs more fields; it lacks {missing}.") from None
        except OrbitmeshError as error:
            raise Refused("invalid", str(error)) from None
    raise Refused("malformed", f"The field {where} has the wrong type, or is out of range.")


def encode(request_id: int, message: object) -> bytes:
    fields = {"type": type(message).__name__, **vars(message)}
    data = fields.pop("data", b"")
    header = to_json(fields).encode()
    return b"".join((PREFIX.pack(MAGIC, VERSION, request_id, len(header)), header, data))


def request_id(frame: bytes) -> int:
    """The id to answer with, even where the rest of the frame is unreadable; 0 if there is none."""
    return PREFIX.unpack_from(frame)[2] if len(frame) >= PREFIX.size and frame.startswith(MAGIC) else 0


def decode(frame: bytes, kinds: Iterable[type]) -> Any:
    """The message in `frame`, which must be one of `kinds`. Raises Refused and nothing else."""
    if len(frame) < PREFIX.size or not frame.startswith(MAGIC):
        raise Refused("malformed", "This is not an orbitmesh message.")
    _, version, _, length = PREFIX.unpack_from(frame)
    if version != VERSION:
        raise Refused(
            "version",
            f"The backend and this client speak different protocol versions ({min(version, VERSION)} and "
            f"{max(version, VERSION)}). Update the {'other end' if version < VERSION else 'program on this end'}, "
            "so that the add-on and the backend come from the same release.",
        )
    end = PREFIX.size + length
    if len(frame) > FRAME_BYTES or len(frame) - end > PIECE_BYTES:
        raise Refused("too_large", f"A message may have {FRAME_BYTES:,} bytes, {PIECE_BYTES:,} of them data.")
    if end > len(frame):
        raise Refused("malformed", "The message is cut short.")
    fields = _parse(frame[PREFIX.size : end])
    for kind in kinds:
        if isinstance(fields, dict) and fields.get("type") == kind.__name__:
            return _build(kind, {**fields, "data": frame[end:]}, kind.__name__)
    raise Refused("malformed", "The message is of no type that is known here.")
