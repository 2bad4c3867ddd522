"""How long work tells its caller how far it is."""

from typing import Protocol


class Progress(Protocol):
    """Called with a task's name and its done and total units; `done == total` ends the task."""

    def __call__(self, task: str, done: int, total: int, /) -> None: ...


def silent(task: str, done: int, total: int, /) -> None:
    """The default `Progress`."""
