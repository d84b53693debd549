"""A request, or a series of them, that is under way."""

from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from .errors import OrbitmeshError

T = TypeVar("T")
Steps = Generator[None, None, T]  # yields whenever it can do no more in this tick


class Call(Generic[T]):
    """Something under way. `fraction` follows an upload or a download from 0 to 1."""

    def __init__(self, steps: Callable[["Call[T]"], Steps[T]]) -> None:
        self.done = False
        self.error: OrbitmeshError | None = None
        self.fraction = 0.0
        self._value: T
        self._steps = steps(self)

    def result(self) -> T:
        """The outcome once `done`. Raises `error` if there is one."""
        if self.error:
            raise self.error
        return self._value

    def abandon(self) -> None:
        """Stops asking. What the server has already received stands: to be rid of a job, cancel or delete it."""
        if not self.done:
            self._steps.close()
            self.done, self.error = True, OrbitmeshError("The request was abandoned.")

    def _advance(self) -> None:
        try:
            next(self._steps)
        except StopIteration as stop:
            self.done, self.fraction, self._value = True, 1.0, stop.value
        except OrbitmeshError as error:
            self.done, self.error = True, error
