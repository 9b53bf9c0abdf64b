"""How a job tells whoever started it what is going on. This one is silent, and declines all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    @contextmanager
    def task(self, what: str, total: float | None = None) -> Iterator[Callable[[int], None]]:
        """Something that takes a while. Yields a function to call with each amount done."""
        yield lambda amount: None

    def phase(self, what: str, seconds_left: float | None = None) -> None:
        """The job moves on; `seconds_left` is a rough figure for all that remains."""

    def finding(self, text: str) -> None:
        """Something is now known."""

    def interim(self, text: str, is_awaited: bool = False) -> None:
        """A finding that the report will tell again. With `is_awaited`, it is what a waiting user waits for."""
        self.finding(text)

    def confirm(self, question: str) -> bool:
        return False
