"""Archives: all that another machine needs to name a recording."""

from symbolizer.files import StrPath
from symbolizer.model.resolved import Resolved


class Manifest:
    pass


def write_archive(resolved: Resolved, output: StrPath) -> Manifest:
    raise NotImplementedError
