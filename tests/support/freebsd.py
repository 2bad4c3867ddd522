"""Small FreeBSD binaries, built by clang, and the addresses that a profiler would see in them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.tools import need, nm, run

RTLD = "/libexec/ld-elf.so.1"
DEPTH = 16


def source(prefix, *, section="", seed=0):
    """`PREFIX_0` is the leaf of a chain of calls. The filler spreads it over several pages."""
    text = f"volatile long {prefix}_sink = 1;\n"
    for n in range(DEPTH):
        where = f'section("{section}"),' if section and n < DEPTH // 2 else ""
        filler = f"{prefix}_sink += {n + 3};" * (20 + (n * 7 + seed) % 31)
        call = f"{prefix}_{n - 1}();" if n else ""
        text += f'__attribute__(({where}noinline,visibility("protected"))) '
        text += f"void {prefix}_{n}(void) {{ {filler} {call} {prefix}_sink++; }}\n"
    return text.replace("volatile", "static volatile", 1)


@dataclass
class Built:
    """A file under a root, whose facts come from binutils, LLVM and pyelftools."""

    root: Path
    path: str
    prefix: str

    @classmethod
    def make(cls, root, path, prefix, *flags, target="x86_64", linker="lld", **options):
        built = cls(root, path, prefix)
        built.file.parent.mkdir(parents=True, exist_ok=True)
        command = [f"--target={target}-unknown-freebsd13", "-O1", "-fno-omit-frame-pointer", "-w"]
        if "-c" not in flags:
            program = need("ld.lld" if linker == "lld" else "ld.bfd")
            command += ["-nostdlib", f"--ld-path={program}", f"-Wl,-e,{prefix}_{DEPTH - 1}"]
        text = source(prefix, **options)
        run("clang-19", *command, *flags, "-xc", "-", "-o", built.file, input=text)
        return built

    @property
    def file(self):
        return self.root / self.path.lstrip("/")

    @cached_property
    def symbols(self):
        return {name: address for name, (address, _) in nm(self.file).items()}

    @cached_property
    def code(self):
        """The link-time address of each executable segment."""
        with self.file.open("rb") as stream:
            loads = [s.header for s in ELFFile(stream).iter_segments("PT_LOAD")]
        return [load.p_vaddr for load in loads if load.p_flags & 1]

    @property
    def entry(self):
        return self.symbols[f"{self.prefix}_{DEPTH - 1}"]

    @cached_property
    def returns(self):
        """For each function that calls one, the link-time address after that call."""
        listing = run("llvm-objdump-19", "-d", "--no-show-raw-insn", self.file)
        pattern = r"<(\w+)>:\n(?:.+\n)*?.*\t(?:call[lq]?|bl)\t.*\n *([0-9a-f]+):"
        return {name: int(address, 16) for name, address in re.findall(pattern, listing)}

    def start(self, bias, segment=0, page=4096):
        """The address of a MAP_IN."""
        return bias + self.code[segment] // page * page

    def chain(self, bias=0):
        callers = [self.returns[name] for name in self.names[1:]]
        return [bias + address for address in (self.symbols[self.names[0]] + 4, *callers)]

    @property
    def names(self):
        return [f"{self.prefix}_{n}" for n in range(DEPTH)]
