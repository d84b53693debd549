"""Printing text that holds file names, or words from other people, without letting it command the terminal."""

import re

# Control characters, line and paragraph separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udc9f]")


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show(*lines: object) -> None:
    """Each on a line of its own, on standard output."""
    for line in lines:
        print(escape(str(line)), flush=True)
