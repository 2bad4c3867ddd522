"""The one file that a batch adds its profiles up in."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from symbolizer.batch.job import Job
from symbolizer.batch.keeping import lost_names, why_kept
from symbolizer.batch.plan import may_replace
from symbolizer.errors import FileError, UsageError, blame
from symbolizer.formats.receipts import Naming, Receipt
from symbolizer.model.resolved import Resolved
from symbolizer.writers import Format

_log = logging.getLogger(__name__)


def check_merged_file(path: Path, given: Sequence[Path]) -> None:
    """What is wrong with it is told before the work, and not after."""
    real = Path(os.path.realpath(path))
    if str(real) in map(os.path.realpath, given):
        raise UsageError(f"{path} is itself to be read; choose another name for the merged file")
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises where it may not look)
        raise FileError(path, "Is a directory")
    receipt = Receipt.of_output(real)
    if (receipt and not receipt.is_merge) or not may_replace(real.parent, real.name):
        raise UsageError(
            f"{path} exists, and is no merge that a batch wrote; remove it, or choose another name"
        )
    with blame(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def write_merged_file(
    path: Path, writer: Format, whole: Resolved, namings: dict[str, Naming], job: Job
) -> None:
    """`namings` has the real path of each profile in it."""
    real, inputs = Path(os.path.realpath(path)), whole.inputs
    if path.exists() and not path.is_file():  # a device has no receipt
        with inputs.output(path) as stream:
            writer.write(whole, stream, job.weight)
        return
    receipt = Receipt(source="", options=job.options(writer), namings=namings)
    earlier = None if job.force else Receipt.of_file(real.parent, real.name)
    if earlier and (losses := _losses(earlier, namings, job)):
        if (earlier.options, _contents(earlier)) != (receipt.options, _contents(receipt)):
            raise FileError(path, why_kept(losses))
        _log.warning("%s: %s", path, why_kept(losses))
        return
    with inputs.output(path) as stream:
        writer.write(whole, stream, job.weight)
        size = stream.tell()
        Receipt.reserve(real.parent, real.name, receipt.source, inputs.readers)
    replace(receipt, output_size=size).save(real.parent, real.name, inputs.readers)


def _losses(earlier: Receipt, namings: dict[str, Naming], job: Job) -> list[str]:
    by_content = {naming.content: naming for naming in namings.values()}
    return [
        loss
        for before in earlier.namings.values()
        if (now := by_content.get(before.content))
        for loss in lost_names(before, now, job.settings, lines=job.lines)
    ]


def _contents(receipt: Receipt) -> list[str]:
    return sorted(naming.content for naming in receipt.namings.values())
