"""Several results as one."""

from collections.abc import Iterable

from symbolizer.analysis.merging import merge_all
from symbolizer.api.result import Result
from symbolizer.errors import UsageError


def merge(results: Iterable[Result], *, keep_samples: bool = True) -> Result:
    """Functions are matched by name and their module's base name, and events by name.

    `results` is read one at a time. Without `keep_samples`, the samples of each stack and thread
    name are added up, so that memory follows the distinct stacks and not the recordings.
    """
    merged = merge_all((result.resolved for result in results), keep_samples=keep_samples)
    if merged is None:
        raise UsageError("there is nothing to merge: results is empty")
    return Result(merged)
