"""How much disk the jobs take. A master or a set of views that several jobs share counts once."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any


class Space:
    def __init__(self) -> None:
        self.total = 0
        self._sizes: dict[str, Mapping[Hashable, int]] = {}  # by job, then by file
        self._holders: Counter[Hashable] = Counter()

    def note(self, job_id: str, sizes: Mapping[Any, int]) -> None:
        """Replaces what is known of a job's files."""
        for file, size in self._sizes.pop(job_id, {}).items():
            self._holders[file, size] -= 1
            if not self._holders[file, size]:
                del self._holders[file, size]
                self.total -= size
        for file, size in sizes.items():
            self.total += 0 if self._holders[file, size] else size
            self._holders[file, size] += 1
        if sizes:
            self._sizes[job_id] = sizes

    def freed_by(self, job_ids: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each job with the bytes that deleting it would free, once those before it are gone."""
        gone: Counter[Hashable] = Counter()
        for job_id in job_ids:
            files = self._sizes.get(job_id, {}).items()
            gone.update(files)
            yield job_id, sum(size for file, size in files if gone[file, size] == self._holders[file, size])
