"""Several results as one."""

from collections.abc import Iterable, Iterator

from symbolizer.analysis.merging import merge_all
from symbolizer.api.arguments import flag
from symbolizer.api.result import Result, results_of
from symbolizer.errors import UsageError
from symbolizer.model.resolved import Resolved


def merge(results: Iterable[Result], *, keep_samples: bool = True) -> Result:
    """Add up several results. docs/questions.md says how functions and events are matched.

    `results` is read one at a time. Without `keep_samples`, only a sum for each stack and thread
    name is kept, so that memory does not grow with the number of recordings.
    """
    fetch_source = None

    def recordings() -> Iterator[Resolved]:
        nonlocal fetch_source
        for result in results_of(results, "each of results"):
            fetch_source = fetch_source or result._fetch_source
            yield result.resolved

    merged = merge_all(recordings(), keep_samples=flag(keep_samples, "keep_samples"))
    if merged is None:
        raise UsageError("there is nothing to merge: results is empty")
    return Result(merged, fetch_source=fetch_source)
