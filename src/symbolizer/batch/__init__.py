"""Many profiles at once."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from symbolizer.analysis.selection import USUAL_WEIGHT, Filter, chosen_weight
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.job import Job, release
from symbolizer.batch.outcomes import Batch, Outcome, State
from symbolizer.batch.plan import plan, survey
from symbolizer.batch.receipts import FOLDER
from symbolizer.batch.workers import on_executor, on_own_pool
from symbolizer.errors import UsageError, blame
from symbolizer.files import StrPath
from symbolizer.progress import silent
from symbolizer.threads import cores
from symbolizer.writers import format_named

__all__ = ["Batch", "Outcome", "State", "symbolize_many"]

_TASK = "Profiles"


def symbolize_many(
    paths: StrPath | Iterable[StrPath],
    output: StrPath,
    format: str = "folded",
    *,
    symbolizer: Symbolizer | None = None,
    lines: bool = False,
    weight: str | None = USUAL_WEIGHT,
    event: str | None = None,
    pid: int | Iterable[int] = (),
    comm: str | Iterable[str] = (),
    time: tuple[float | None, float | None] = (None, None),
    executor: Executor | None = None,
    jobs: int | None = None,
    force: bool = False,
) -> Batch:
    """Write each recording among `paths`, which are files or folders, to the folder `output`.

    Workers take their settings from `symbolizer`, which also gets the progress. Without an
    `executor`, they are `jobs` local processes. A profile that fails raises nothing: see
    `Batch.failed`. Unless `force` is set, finished work is skipped.
    """
    writer, weighing = format_named(format), chosen_weight(weight)
    if jobs is not None and (jobs < 1 or executor):
        raise UsageError("jobs sizes the local pool: it is 1 or more, and needs no executor")
    settings = (symbolizer or Symbolizer()).settings
    folder = Path(os.path.realpath(output))
    with blame(output):
        (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    job = Job(
        run=os.urandom(8).hex(),
        settings=replace(settings, progress=silent),
        survey=survey(settings, folder),
        folder=folder,
        format=writer,
        lines=lines,
        weight=weighing,
        filter=Filter.of(event, pid, comm, time),
        force=force,
    )
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    tasks = plan([Path(path) for path in given], folder, writer.suffix)
    outcomes = {task: job.finished(task) for task in tasks}
    waiting = deque(task for task, outcome in outcomes.items() if outcome is None)
    total = len(waiting)
    if executor is None:
        work = on_own_pool(job, waiting, jobs or cores())
    else:
        work = on_executor(job, waiting, executor)
    try:
        with closing(work):
            for done, (task, outcome) in enumerate(work, 1):
                outcomes[task] = outcome
                settings.progress(_TASK, done, total)
    finally:
        release(job.run)
    ignored = (task.path for task, outcome in outcomes.items() if outcome is None)
    return Batch(filter(None, outcomes.values()), ignored)
