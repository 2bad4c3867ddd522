"""The protocol buffer scanner, on pprof profiles."""

from fuzz.targets.pprof import seeds

__all__ = ["seeds"]
