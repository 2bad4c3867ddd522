"""Demangling by the `demangle` package, which is slow to import and to run, but has limits."""

# mypy: allow-untyped-calls

from contextlib import suppress
from typing import TYPE_CHECKING

import demangle
from demangle.core.style import get_style
from demangle.schemes.itanium.parser import ItaniumParser

if TYPE_CHECKING:
    from demangle.schemes.swift._node import Node

_LONGEST_SPELLING = 1 << 17
_MOST_SUBSTITUTIONS = 1024
_MOST_JOINED = 64 << 20
_MOST_SWIFT_TEXT = 8192
_UNREADABLE = demangle.DemanglingError, RecursionError, LookupError, AttributeError, ValueError
"""What its parsers raise when they are called directly."""


class _GccParser(ItaniumParser):
    """In an expression such as `A<T>::B::value`, gcc writes the scope as one type.

    Back-references then count the parts of that type, which they do not in the ABI's own form.
    """

    def unresolved_name(self) -> str:
        if not self.reader.eat("sr"):
            return str(super().unresolved_name())
        scope = self.builder.spell(self.type_())
        return f"{scope}::{self.base_unresolved_name(qualified=True)}"


def spell(raw: str, language: str) -> str | None:
    with suppress(demangle.DemanglingError):
        return demangle.demangle_strict(raw, language=language, limits=_limits(raw))
    return None


def spell_cxx(raw: str) -> str | None:
    """A name that can be read both ways is taken for gcc's, unless it shows that it is clang's."""
    is_by_clang = "sr3std" in raw or "St3__1" in raw
    if "sr" in raw and not is_by_clang:
        builder = get_style("llvm").spelling_builder
        with suppress(*_UNREADABLE):
            return str(builder.spell(_GccParser(raw, builder, _limits(raw)).parse()))
    return spell(raw, "itanium")


def spell_swift(raw: str) -> str | None:
    """The package's printer of Swift has no limit, so the parsed name is measured first."""
    with suppress(*_UNREADABLE):
        if _SwiftMeasure().of_text(raw) <= _LONGEST_SPELLING:
            return spell(raw, "swift")
    return None


class _SwiftMeasure:
    """Counts a name's nodes and their text, with each substitution written out."""

    def __init__(self) -> None:
        self._known: dict[Node, int] = {}
        self._text_left = _MOST_SWIFT_TEXT

    def of_text(self, text: str) -> int:
        """Any text may be a mangled name in turn, as a specialization's payload is."""
        from demangle.schemes.swift._printer import _demangle_either as parse_swift

        self._text_left -= len(text)
        if self._text_left < 0:
            raise demangle.DemanglingError("too much text")
        root = parse_swift(text)
        return len(text) + (self._of_node(root) if root else 0)

    def _of_node(self, node: "Node") -> int:
        if node not in self._known:
            children = sum(map(self._of_node, node.children))
            self._known[node] = 1 + children + (self.of_text(node.text) if node.text else 0)
        return self._known[node]


def _limits(raw: str) -> demangle.Limits:
    # It measures a list of arguments only once that is joined, and each byte can add one.
    longest = min(_LONGEST_SPELLING, _MOST_JOINED // len(raw))
    return demangle.Limits(max_output=longest, max_substitutions=_MOST_SUBSTITUTIONS)
