"""What is unnamed in a recording, why, and how to mend it."""

from dataclasses import dataclass

from symbolizer.model.resolved import Resolved


@dataclass(frozen=True)
class Diagnosis:
    samples: int


def diagnose(resolved: Resolved) -> Diagnosis:
    return Diagnosis(len(resolved.profile))
