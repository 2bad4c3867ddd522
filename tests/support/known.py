"""A small recording whose every stack is known, for the tests of outputs."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.support.perf_data import CONTEXT_KERNEL, CONTEXT_USER, KERNEL, PerfData
from tests.support.tools import ROOT, build_id_of, compile_c, nm, run

DEMO = ROOT / "examples" / "demo"
BIAS, GONE, JIT, KERNEL_TEXT = 0x5555_0000_0000, 0x7000_0000, 0x9000_0000, 0xFFFF_FFFF_8100_0000
HOSTILE = "</script><img src=x onerror=alert(1)>;a\nb\x1b[31m $title <!--data-->"
HOSTILE_LINE = r"</script><img src=x onerror=alert(1)>;a\x0ab\x1b[31m $title <!--data-->"
SOURCE = """\
volatile int sink;
__attribute__((noinline)) void leaf(void) { sink++; sink++; }
__attribute__((noinline)) void walk(int n) { if (n) walk(n - 1); leaf(); sink++; }
__attribute__((noinline)) void odd(void) { sink--; sink--; }
int main(void) { walk(2); odd(); return 0; }
"""
# Each row has a count, a period, a pid, a tid, and the thread's name and frames from the root.
ROWS = [
    (5, 10, 7, 7, ("app", "main", "walk", "leaf")),
    (3, 10, 7, 7, ("app", "main", "walk", "walk", "walk", "leaf")),
    (2, 500, 7, 8, ("pool 1", "walk")),
    (4, 10, 7, 7, ("app", "main", "[libgone.so]")),
    (6, 10, 7, 7, ("app", "main", "Jitted.run")),
    (1, 10, 7, 7, ("app", "main", "leaf", "do_fault")),
    (7, 10, 9, 9, ("child", "main", "leaf")),
]
STACKS = Counter({stack: count for count, *_, stack in ROWS})
PERIODS = Counter({stack: count * period for count, period, *_, stack in ROWS})


@dataclass
class Known:
    folder: Path

    def __post_init__(self):
        self.app = compile_c(self.folder / "app", SOURCE, "-g", "-pie", "-fPIE")
        self.addresses = {name: BIAS + start + 1 for name, (start, _) in nm(self.app).items()}
        self.addresses |= {"[libgone.so]": GONE + 8, "Jitted.run": JIT + 8}
        self.addresses["do_fault"] = KERNEL_TEXT + 0x108
        run("objcopy", "--redefine-sym", f"odd={HOSTILE}", self.app)
        (self.folder / "jit.map").write_text(f"{JIT:x} 100 Jitted.run\n")
        symbols = enumerate(("_text", "do_fault", "_etext"))
        kallsyms = "".join(f"{KERNEL_TEXT + 0x100 * i:x} T {name}\n" for i, name in symbols)
        (self.folder / "kallsyms").write_text(kallsyms)
        self.settings = {"jit_maps": {7: self.folder / "jit.map"}}
        self.settings["kallsyms"] = self.folder / "kallsyms"
        self.options = ["--jit-map", f"7={self.folder}/jit.map"]
        self.options += ["--kallsyms", self.folder / "kallsyms"]
        self.path = self.recording().write(self.folder / "known.data")

    def started(self, path=None):
        data = PerfData().mmap(-1, KERNEL_TEXT, 0x1000, "[kernel.kallsyms]_text", KERNEL_TEXT)
        data.comm(7, "app", exec=True)
        data.load(7, self.app, BIAS, path=path, build_id=bytes.fromhex(build_id_of(self.app)))
        data.mmap(7, GONE, 0x1000, "/nowhere/libgone.so").mmap(7, JIT, 0x1000, "//anon")
        return data.fork(7, 7, tid=8).comm(7, "pool 1", tid=8).fork(9, 7).comm(9, "child")

    def recording(self, path=None, *, uneven=False):
        """A sample each tenth of a second, in the order of `ROWS`, whose periods need `uneven`."""
        data, time = self.started(path), 10**9
        for count, period, pid, tid, (_, *frames) in ROWS:
            chain = [self.addresses[name] for name in reversed(frames)]
            options = {"tid": tid, "period": period if uneven else 10}
            if frames[-1] == "do_fault":
                options["mode"] = KERNEL
                options["chain"] = [CONTEXT_KERNEL, chain[0], CONTEXT_USER, *chain[1:]]
            for _ in range(count):
                data.sample(pid, *chain, time=(time := time + 10**8), **options)
        return data


def frames_only(stacks):
    """Counts by stack, without the threads' names."""
    counts = Counter()
    for (_, *frames), count in stacks.items():
        counts[tuple(frames)] += count
    return counts


def totals(stacks):
    """Counts by every name that a stack holds."""
    counts = Counter()
    for stack, count in stacks.items():
        counts.update(dict.fromkeys(stack, count))
    return counts
