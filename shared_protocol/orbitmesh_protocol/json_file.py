"""Parses JSON that people may have edited by hand."""

import json
from typing import Any

from .errors import OrbitmeshError


def parse_json(data: bytes, name: str) -> Any:
    """A fault is reported under `name`. So is a repeated key, of which JSON would silently keep the last."""

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for key, value in pairs:
            if key in fields:
                raise OrbitmeshError(f'{name} gives "{key:.40}" twice. Remove one of them.')
            fields[key] = value
        return fields

    try:
        return json.loads(data, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 30].splitlines()
        raise OrbitmeshError(
            f"{name} is not valid JSON: line {error.lineno}, column {error.colno} has "
            f"{repr(found[0]) if found else 'nothing'} ({error.msg}). "
            "JSON allows no comments, no single quotes and no comma before a closing bracket."
        ) from None
    except (ValueError, RecursionError) as error:
        raise OrbitmeshError(f"{name} is not valid JSON: {error}.") from None
