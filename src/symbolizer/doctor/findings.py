"""What a diagnosis is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status, Trust


@dataclass(frozen=True)
class Advice:
    """Why names are missing, and what to do about it."""

    cause: str = ""
    cure: str = ""
    commands: Sequence[str] = ()
    """Shell commands that carry out the cure. Words in capitals are the user's to fill in."""
    preparation: Sequence[str] = ()
    """Those of the commands that need running only once, however many cures have them."""
    needs_regions: bool = False
    """To follow it, the user must know the addresses of the generated code."""

    @property
    def text(self) -> str:
        """The cure with its commands, a line each."""
        return "\n".join(filter(None, [self.cure, *self.commands]))


class AnonymousRegion(NamedTuple):
    """Generated code without names. Addresses are run-time ones."""

    start: int
    end: int
    samples: int
    """Unnamed samples whose own address lies in it."""
    hottest: Sequence[tuple[int, int]]
    """The addresses with the most of them, and how many each has."""


@dataclass(frozen=True)
class ModuleDiagnosis:
    """How much of one module is named, where its file was sought, and what to do."""

    path: str
    """As recorded; `[unknown]` for the addresses that nothing was mapped at."""
    build_id: str | None
    """The recorded one, in hex."""
    samples: int
    """Those whose own address lies in it."""
    unnamed_samples: int
    frames: int
    named: int
    """Of its frames."""
    status: Status
    """The commonest among its frames."""
    unnamed: Status | None
    """That of its unnamed frames, if it has any."""
    trust: Trust | None
    file: str | None
    tried: Sequence[Attempt]
    advice: Advice
    pid: int | None = None
    """The process, for anonymous code."""
    regions: Sequence[AnonymousRegion] = ()


@dataclass(frozen=True)
class Finding:
    """Something about the recording as a whole."""

    kind: str
    samples: int
    """How many it concerns."""
    advice: Advice
    is_loss: bool = True
    """False for what the recording was never meant to have."""
