"""Takes a profiler's or an allocator's own frames out of named stacks, by pprof's rules."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from symbolizer.columns.arrays import Indexes, Mask
from symbolizer.columns.ids import highest
from symbolizer.columns.stack_tree import StackTree
from symbolizer.errors import FormatError
from symbolizer.model.names import Names
from symbolizer.model.printable import printable
from symbolizer.model.profile import FormatHooks
from symbolizer.model.resolved import Resolved

_PIECES = re.compile(r"\(anonymous namespace\)|operator(?:\(\)|[<>=-]+| )|[(<> ]|\w+|.")
# What is plain text to RE2, but not to Rust's regex. Other escapes are matched to step over them.
_RE2_LITERALS = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|$)|\\(?P<angle>[<>])|(?P<brace>\{)(?!\d+(?:,\d*)?\})"
    r"|\\[pPx]\{|\\."
)


@dataclass(frozen=True)
class Pruning(FormatHooks):
    """A frame that matches goes, with all that it calls. Each pattern is RE2's, for whole names."""

    drop: str
    keep: str = ""
    """The functions that stay although they match `drop`."""
    modules: str = ""
    """The paths of files whose frames all go, named or not."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """By raw name, what the profile itself calls a function."""

    def check(self) -> None:
        """Raises `FormatError` for a pattern that is none."""
        _matcher(self.drop)
        _matcher(self.keep)

    def prune(self, resolved: Resolved) -> Resolved:
        locations = resolved.locations
        chains, is_hidden_module = locations.names.chains, _matcher(self.modules)
        # Each row loses its frames up to the outermost that is dropped.
        row = np.repeat(np.arange(len(chains)), chains.lengths)
        depth = np.arange(len(row), dtype=np.uint64) - chains.starts[row]
        is_dropped = self._dropped(locations.names)[locations.names.function[chains.items]]
        hidden = highest(row, (depth + np.uint64(1)) * is_dropped, len(chains))
        by_module = np.array([is_hidden_module(p.module or "") for p in locations.parts], bool)
        is_gone = ((hidden > 0) & (hidden == chains.lengths)) | by_module[locations.part]
        matches = is_gone | (hidden > 0)
        if not matches.any():
            return resolved
        profile, location = resolved.profile, resolved.site_location
        shortened = _pruned(profile.stacks, matches[location], is_gone[location])
        stacks, stack = profile.stacks.take(shortened[profile.samples.stack])
        samples = replace(profile.samples, stack=stack)
        chains = chains.keeping(is_gone[row] | (depth >= hidden[row]))
        return replace(
            resolved,
            profile=replace(profile, samples=samples, stacks=stacks),
            locations=replace(locations, names=replace(locations.names, chains=chains)),
        )

    def _dropped(self, names: Names) -> Mask:
        drops, keeps = _matcher(self.drop), _matcher(self.keep)

        def is_dropped(raw_name: str, function: str) -> bool:
            forms = _short_forms(self.spellings.get(raw_name, function))
            return any(map(drops, forms)) and not any(map(keeps, forms))

        return np.fromiter(map(is_dropped, names.raw_names.decoded(), names.functions), bool)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Rust's regex engine, unlike Python's, takes linear time whatever pattern a profile holds.

    pydantic-core has wheels of it for every platform, which RE2 lacks.
    """
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    pattern = _RE2_LITERALS.sub(_escaped, printable(pattern))
    try:
        schema = core_schema.str_schema(pattern=f"^(?:{pattern})$", min_length=1)
        validator = SchemaValidator(schema)
    except SchemaError as error:
        raise FormatError(str(error).splitlines()[-1].strip()) from error
    return lambda text: validator.isinstance_python(printable(text))


def _escaped(match: re.Match[str]) -> str:
    if match.lastgroup is None:
        return match[0]
    return "".join(f"\\x{{{ord(character):x}}}" for character in match[match.lastgroup])


def _short_forms(function: str) -> set[str]:
    """A name without its parameters, and also without its return type and template arguments."""
    whole, bare, depth = list[str](), list[str](), 0
    for piece in _PIECES.findall(function.removeprefix(".")):
        if piece == "(" and not depth:
            break
        whole.append(piece)
        if piece in ("<", ">"):
            depth += 1 if piece == "<" else -1
        elif not depth:
            bare.append(piece)
    if " " in bare and "<" in whole:  # only a template's name has its return type
        del bare[: len(bare) - bare[::-1].index(" ")]
    return {"".join(whole), "".join(bare)}


def _pruned(stacks: StackTree, matches: Mask, is_gone: Mask) -> Indexes:
    """Each stack, cut at its outermost matching site but for those that its root begins with."""
    is_match, parent = stacks.at_leaves(matches), stacks.parent
    cut_at = stacks.outermost(is_match & ~is_match[parent] & (parent != 0))
    shortened = np.where(stacks.at_leaves(is_gone)[cut_at], parent[cut_at], cut_at)
    return np.where(cut_at != 0, shortened, np.arange(len(stacks)))
