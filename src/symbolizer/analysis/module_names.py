"""Which modules of different recordings are one."""

import re
from collections.abc import Iterable
from functools import lru_cache

from symbolizer.analysis.labels import base_name

JIT_FILE = re.compile(r"(^|/)(perf-\d+\.map|jitted-\d+-\d+\.so)$")
_ANONYMOUS = "//anon"


@lru_cache(1 << 12)
def module_key(module: str | None) -> str | None:
    """The base name. A JIT's files are named after its process, so they all count as one."""
    if not module:
        return None
    return _ANONYMOUS if module == _ANONYMOUS or JIT_FILE.search(module) else base_name(module)


def common_names(modules: Iterable[str | None]) -> dict[str | None, str | None]:
    """What to call each module: its path or, if several paths share its key, that key."""
    distinct = dict.fromkeys(modules)
    names: dict[str | None, str | None] = {}
    for module in distinct:
        key = module_key(module)
        names[key] = key if key in names else module
    return {module: names[module_key(module)] for module in distinct}
