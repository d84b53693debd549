"""Puts failures into words that a user can act on."""

from orbitmesh_protocol.errors import OrbitmeshError

LIGHTER = "or ask for less with --quality draft or a smaller --size or --texture-size."


def explain(error: Exception) -> str | None:
    """One line for a failure that is the user's to mend, or None for a fault in the program."""
    if isinstance(error, OrbitmeshError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    # torch, its extensions and the CUDA libraries share no exception type for this, only RuntimeError and a wording.
    text = str(error).lower() if isinstance(error, RuntimeError) else ""
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        return f"This machine ran out of memory. Close other programs, {LIGHTER}"
    if any(wording in text for wording in ("out of memory", "_alloc_failed", "error: 2[cudamalloc")):
        return f"The GPU ran out of memory. Close other programs that use it, use another with --device, {LIGHTER}"
    return None


def describe(error: Exception) -> str:
    """One line for any failure, where the work must go on."""
    message = explain(error) or f"Unexpected {type(error).__name__}: {' '.join(str(error).split())}."
    return " ".join([message, *notes(error)])


def notes(error: BaseException) -> list[str]:
    """Sentences added on the way up, which say what was saved from the failure."""
    return getattr(error, "__notes__", [])
