"""From stacks of names to results, and back."""

import io

from symbolizer import Result, Symbolizer
from tests.support.pprof import Pprof
from tests.support.tools import parse_folded


def named(path, *stacks, module="/bin/app"):
    """A result from pairs of a count and a stack, whose names go from the root."""
    profile = Pprof().mapping(1, 0x1000, 0x2000, 0, module)
    names = list(dict.fromkeys(name for _, stack in stacks for name in stack))
    for id, name in enumerate(names, 1):
        profile.function(id, name).location(id, 1, 0x1000 + id, (id, 0))
    for count, stack in stacks:
        profile.sample([names.index(name) + 1 for name in reversed(stack)], [count, count])
    return Symbolizer().symbolize(profile.write(path))


def stacks_of(source, **options):
    """The folded stacks of a result or of a path, without a process of their own."""
    result = source if isinstance(source, Result) else Symbolizer().symbolize(source)
    result.write(stream := io.BytesIO(), "folded", **options)
    return parse_folded(stream.getvalue().decode())
