"""An ELF file as a candidate without a build-id: its index entry, geometry and call sites."""

import numpy as np

from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.profile import System
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.search import Searches
from symbolizer.modules.table import ModuleTable
from symbolizer.settings import Settings
from tests.support.tools import PROGRAMS, compile_c

START = 0x5000_0000
RETURNS = np.arange(START, START + 0x1000, 7, dtype=np.uint64)


def seeds(folder):
    for machine in ("x86_64-linux-gnu", "aarch64-linux-gnu", "i386-unknown-freebsd"):
        for flags in (["-shared", "-fPIC", "-fuse-ld=lld", "-nostdlib", "-s"], ["-c"]):
            source, target = PROGRAMS / "steps.c", f"--target={machine}"
            yield compile_c(
                folder / "app", source, target, *flags, compiler="clang-19"
            ).read_bytes()


def parse(data, folder):
    (folder / "app").write_bytes(data)
    settings = Settings(search=(folder / "app",))
    table, searches = ModuleTable(settings), Searches()
    for path, inode, bias in (("/app", (), None), ("/app", (), START), ("(deleted)", (1,), None)):
        recorded = RecordedFile(path, inode=inode)
        mappings = [Mapping(0, 1, START, START + 0x1000, recorded, 0, bias)]
        for returns in (RETURNS, RETURNS[:0]):
            places = np.zeros(len(returns), np.uint32)
            evidence = Evidence(
                recorded=recorded,
                mappings=mappings,
                system=System(recorded_at=0),
                return_addresses=returns,
                return_mappings=places,
                sampled_addresses=returns,
                sampled_mappings=places,
            )
            table.choose(evidence, searches)
