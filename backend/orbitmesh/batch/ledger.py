"""An output folder's record of which picture each prop came from, and with what settings."""

import json
import re
import threading
from collections import Counter
from itertools import chain, count
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError

from ..files import replacing

FORMAT = 1
FOLDER = ".orbitmesh"
LOD = re.compile(r"_lod\d$", re.IGNORECASE)


class Ledger:
    def __init__(self, output: Path) -> None:
        self._output, self._folder = output, output / FOLDER
        self._path = self._folder / "batch.json"
        self._lock = threading.Lock()
        self._pictures: dict[str, str] = {}  # by prop name, as are the fingerprints
        self._fingerprints: dict[str, str | None] = {}
        if not self._path.exists():
            return
        remedy = f"Delete {self._folder} to make every prop again beside the old ones, or choose another output folder."
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] != FORMAT:
                raise OrbitmeshError(f"{self._path} was written by another version of orbitmesh. {remedy}")
            for name, entry in stored["props"].items():
                if Path(name).name != name:
                    raise ValueError(name)
                self._pictures[name], self._fingerprints[name] = str(entry["picture"]), entry["fingerprint"]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OrbitmeshError(f"{self._path} is damaged. {remedy}") from None

    def names(self, labels: list[str]) -> list[str]:
        """A prop name for each picture label: the one it had before, or else one that nothing else answers to.

        Names differ even where the file system ignores case, and none looks like another prop's LOD. A mesh that
        is in the folder but not in the record is someone's own work, so its name is avoided too.
        """
        owned = {label: name for name, label in self._pictures.items()}
        present = (LOD.sub("", file.stem) for file in self._output.glob("*.[gG][lL][bB]"))
        taken = {name.casefold() for name in chain(self._pictures, present)}
        stems = Counter(Path(label).stem.casefold() for label in labels)
        for label in labels:
            if label in owned:
                continue
            stem, extension = Path(label).stem, Path(label).suffix[1:]
            plain = stems[stem.casefold()] == 1 and not LOD.search(stem)
            choices = chain([stem] * plain, [f"{stem}_{extension}"], (f"{stem}_{extension}_{n}" for n in count(2)))
            owned[label] = next(name for name in choices if name.casefold() not in taken)
            taken.add(owned[label].casefold())
        return [owned[label] for label in labels]

    def fingerprint(self, name: str) -> str | None:
        return self._fingerprints.get(name)

    def portrait(self, name: str) -> Path:
        return self._folder / f"{name}.png"

    def record(self, name: str, label: str, fingerprint: str | None) -> None:
        """A fingerprint of None marks a prop that is being written."""
        with self._lock:
            self._pictures[name], self._fingerprints[name] = label, fingerprint
            props = {
                name: {"picture": label, "fingerprint": self._fingerprints[name]}
                for name, label in self._pictures.items()
            }
            with replacing(self._path) as temporary:
                temporary.write_text(json.dumps({"format": FORMAT, "props": props}, indent=1))
