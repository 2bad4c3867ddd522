"""The commands that advice prints: to name a profile again, and to record it again."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from symbolizer.doctor.findings import Advice
from symbolizer.model.profile import Profile
from symbolizer.settings import Settings

_MOST_RECORDINGS_SHOWN = 3
_KERNEL_FILES = "--kallsyms", "--vmlinux"
_REPLACES = {"--sysroot": ("--sysroot",), "--kallsyms": _KERNEL_FILES, "--vmlinux": _KERNEL_FILES}
_IN_PYTHON = {
    "--search": "Symbolizer(search=...)",
    "--sysroot": "Symbolizer(sysroot=...)",
    "--map": "Symbolizer(maps=...)",
    "--kallsyms": "Symbolizer(kallsyms=...)",
    "--vmlinux": "Symbolizer(vmlinux=...)",
    "--debuginfod": "Symbolizer(debuginfod=True)",
    "--assume": "Symbolizer(assume=True)",
    "--jit-map": "AddressSpace.add_jit_map",
    "--translate": "AddressSpace.add_translation",
}


class Commands:
    """`settings` are those that the profile was named with, which each command repeats."""

    def __init__(self, profile: Profile, settings: Settings) -> None:
        self.settings, self._profile = settings, profile
        paths = list(dict.fromkeys(one.path for one in profile.all_recordings))
        self.has_file = "<samples>" not in paths
        """False for the samples of an `AddressSpace`."""
        self.has_original = paths != [str(profile.path)] and len(paths) == 1
        """It was made from one other recording, as an export is."""
        if len(paths) > _MOST_RECORDINGS_SHOWN or any(path.startswith("<") for path in paths):
            paths = ["PROFILE"]
        self.recordings = [f"./{path}" if path.startswith("-") else path for path in paths]
        self.is_simpleperf = profile.hooks.has_symbol_tables
        self.is_perf = profile.format in ("perf.data", "perf-script") and not self.is_simpleperf

    def advice(
        self, cause: str, cure: str, *choices: Sequence[str], first: Sequence[str] = ()
    ) -> Advice:
        """Each choice is options to name it with. `first` are commands that come before those."""
        commands = list(first)
        if self.has_file:
            commands += [self.report(*options) for options in choices]
        elif choices:
            calls = dict.fromkeys(_IN_PYTHON[options[0]] for options in choices)
            cure += f", with {' or '.join(calls)}"
        return Advice(cause, f"{cure}{':' if commands else '.'}", commands, preparation=first)

    def report(self, *options: str, without: Collection[str] = ()) -> str:
        """With these options, and those given before unless they are in `without` or replaced."""
        replaced = set(without)
        for option in options:
            replaced.update(_REPLACES.get(option, ()))
        kept = (words for words in self._given() if replaced.isdisjoint(words))
        given = [word for words in kept for word in words]
        return shlex.join(["symbolizer", "report", *self.recordings, *given, *options])

    def record_again(self, cause: str, cure: str, program: str = "", options: str = "") -> Advice:
        return Advice(cause, f"{cure}:", [self.record(program, options)])

    def record(self, program: str = "", options: str = "") -> str:
        """`program` may start with variables to set. Only a recording of perf is made with it."""
        if not self.is_perf:
            return f"{program} ..."
        if "--call-graph" not in options and any(e.has_chains for e in self._profile.events):
            stacks = "-g" if self._profile.samples.cut is None else "--call-graph dwarf"
            options = f"{options} {stacks}"
        is_variable = "=" in program.partition(" ")[0]
        words = "perf record", options.strip(), "env" if is_variable else "", program, "..."
        return " ".join(filter(None, words))

    def _given(self) -> Iterator[tuple[str, ...]]:
        settings = self.settings
        yield from (("--search", shown(path)) for path in settings.search)
        for option in ("sysroot", "kallsyms", "vmlinux"):
            if path := getattr(settings, option):
                yield f"--{option}", shown(path)
        yield from (("--map", f"{name}={shown(path)}") for name, path in settings.maps)
        by_process = {"--jit-map": settings.jit_maps, "--translate": settings.translations}
        for option, files in by_process.items():
            for pid, path in files:
                yield option, shown(path) if pid is None else f"{pid}={shown(path)}"
        for path, bias in settings.origins:
            yield "--origin", shown(path) if bias is None else f"{shown(path)}@{bias:#x}"
        for flag in ("debuginfod", "strict", "assume"):
            if getattr(settings, flag):
                yield (f"--{flag}",)


def shown(path: Path | str) -> str:
    """From the working folder, if it lies there."""
    try:
        return str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)
