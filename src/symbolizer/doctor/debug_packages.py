"""Which package of a distribution holds the debug symbols of a file, and how to get it."""

import json
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symbolizer.compression import read_file
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects import open_object
from symbolizer.settings import Settings
from symbolizer.sources.machine import inside
from symbolizer.sources.search_order import SearchOrder

MOST_PACKAGE_QUERIES = 20
ANY_SERVER = "https://debuginfod.elfutils.org/"
"""It passes each question on to the servers of the large distributions."""

_SECONDS, _LARGEST_LIST = 10, 64 << 20
_HOST = Path("/")
# Debian and Ubuntu name the rest BINARY-dbgsym. These sources keep a -dbg package of their own.
_DEBIAN_EXCEPTIONS = {
    r"(python[23]\.\d+|openjdk-\d+)": r"\1-dbg",
    r"openjdk-lts": "openjdk-11-dbg",
    r"perl": "perl-debug",
}
_RPM_DATABASES = ("var/lib/rpm", "usr/lib/sysimage/rpm")
_SERVERS = {
    "debian": "https://debuginfod.debian.net/",
    "ubuntu": "https://debuginfod.ubuntu.com/",
    "fedora": "https://debuginfod.fedoraproject.org/",
}


class DebugPackage(NamedTuple):
    cure: str
    commands: Sequence[str]
    download: str = ""
    """A shell pattern for the file that the commands leave, where they install nothing."""
    server: str = ""
    """The distribution's debuginfod server, where that is the easier way."""


class _Root(NamedTuple):
    """The files of a machine, a container or an image."""

    at: Callable[[str], Path]
    folder: Path | None = None

    def text(self, path: str) -> str:
        with suppress(FileError):
            return read_file(self.at(path), _LARGEST_LIST).decode(errors="replace")
        return ""

    def release(self, key: str) -> str:
        text = self.text("/etc/os-release") or self.text("/usr/lib/os-release")
        found = re.search(rf"^{key}=[\"']?([\w. -]+)", text, re.MULTILINE)
        return found[1].strip() if found else ""


class DebugPackages:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._found: dict[Path, DebugPackage | None] = {}

    def of(self, file: ObjectFile, recorded_path: str) -> DebugPackage | None:
        if file.path not in self._found and len(self._found) < MOST_PACKAGE_QUERIES:
            self._found[file.path] = next(filter(None, self._answers(file, recorded_path)), None)
        return self._found.get(file.path)

    def _answers(self, file: ObjectFile, recorded_path: str) -> Iterator[DebugPackage | None]:
        yield debug_package(file.path.resolve())
        # The chosen file may be a copy, as in perf's cache, of one that is installed.
        with suppress(FileError):
            installed = open_object(recorded_path)
            if installed.path != file.path and installed.build_id == (file.build_id or b""):
                yield debug_package(installed.path.resolve())
        if (root := self._sysroot) and root.at(recorded_path) == file.path:
            yield _ask_apk(root, _spellings(recorded_path)) or _by_release(root, recorded_path)
        yield _by_package_note(file, recorded_path)

    @lazy_property
    def _sysroot(self) -> _Root | None:
        if self._settings.sysroot is None:
            return None
        root = SearchOrder(
            Settings(sysroot=self._settings.sysroot, cache_dir=self._settings.cache_dir)
        ).root
        return _Root(lambda path: root.at(path).path)


def debug_package(file: Path) -> DebugPackage | None:
    """For a file of this machine, or of an unpacked root that has its package database."""
    for folder in file.parents:
        root, paths = _in_folder(folder), _spellings(f"/{file.relative_to(folder)}")
        try:
            if (folder / "var/lib/dpkg/status").is_file() and (found := _ask_dpkg(folder, paths)):
                return found
            if found := _ask_apk(root, paths):
                return found
            for database in _RPM_DATABASES:
                if (folder / database).is_dir():
                    return _ask_rpm(folder, database, paths)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return None
    return None


def _in_folder(folder: Path) -> _Root:
    return _Root(lambda path: inside(folder, path), folder)


def _spellings(path: str) -> list[str]:
    """With /usr merged, a file that runs as /usr/lib/x may be packaged as /lib/x."""
    return [path, path.removeprefix("/usr") if path.startswith("/usr/") else f"/usr{path}"]


def _output(*command: str) -> list[str]:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
    )
    return done.stdout.decode(errors="replace").splitlines()


def _ask_dpkg(folder: Path, paths: list[str]) -> DebugPackage | None:
    query = "dpkg-query", f"--admindir={folder / 'var/lib/dpkg'}"
    patterns = (re.sub(r"([*?[\\])", r"\\\1", path) for path in paths)
    owners = (
        re.match(r"(\w[\w.+:-]*)(, .*)?: /", line) for line in _output(*query, "-S", *patterns)
    )
    if (owner := next(filter(None, owners), None)) is None:
        return None
    fields = "-f=${Package} ${source:Package} ${Version} ${Architecture}\n"
    package, source, version, machine = " ".join(_output(*query, "-W", fields, owner[1])).split()
    # glibc's other packages, such as libc-bin and libc6-i386, are not in libc6-dbg.
    name = "libc6-dbg" if package == "libc6" else f"{package}-dbgsym"
    for pattern, template in _DEBIAN_EXCEPTIONS.items():
        if match := re.fullmatch(pattern, source):
            name = match.expand(template)
    is_foreign = folder != _HOST or [machine] != _output("dpkg", "--print-architecture")
    wanted = shlex.quote(f"{name}{f':{machine}' if is_foreign else ''}={version}")
    first = _add_debug_archive(_in_folder(folder), version) if name.endswith("-dbgsym") else []
    if folder == _HOST:
        cure = f"Install {name}, which has the symbols of {package}"
        return DebugPackage(cure, [*first, f"sudo apt install {wanted}"])
    cure = f"Download {name}, and pass it"
    return DebugPackage(cure, [*first, f"apt download {wanted}"], f"{shlex.quote(name)}_*deb")


def _add_debug_archive(root: _Root, version: str) -> list[str]:
    """The commands that let this machine's apt find the -dbgsym packages of a root's release."""
    release, commands = root.release("VERSION_CODENAME") or "CODENAME", []
    if "ubuntu" in (root.release("ID"), *root.release("ID_LIKE").split()):
        release = root.release("UBUNTU_CODENAME") or release
        archive, suites = "http://ddebs.ubuntu.com", (release, f"{release}-updates")
        sources = [(archive, suite, "main restricted universe multiverse") for suite in suites]
        commands.append("sudo apt install ubuntu-dbgsym-keyring")
    elif root.release("ID") not in ("debian", ""):
        return []
    else:
        sources = [("http://deb.debian.org/debian-debug", f"{release}-debug", "main")]
        if re.search(r"deb\d+u\d", version):  # an update, which may be for security
            archive = "http://deb.debian.org/debian-security-debug"
            sources.append((archive, f"{release}-security-debug", "main"))
    files = [_HOST / "etc/apt/sources.list", *_HOST.glob("etc/apt/sources.list.d/*")]
    texts = [re.sub("#.*", "", _in_folder(_HOST).text(str(file))) for file in files]
    additions = []
    for archive, suite, parts in sources:
        if not any(archive.rpartition("/")[2] in text and suite in text.split() for text in texts):
            line = shlex.quote(f"deb {archive} {suite} {parts}")
            additions.append(f"echo {line} | sudo tee -a /etc/apt/sources.list.d/debug.list")
    return [*commands, *additions, "sudo apt update"] if additions else []


def _ask_rpm(folder: Path, database: str, paths: list[str]) -> DebugPackage | None:
    fields = "--queryformat=owner %{NAME} %{VERSION}-%{RELEASE}.%{ARCH}\n"
    for line in _output("rpm", f"--root={folder}", f"--dbpath=/{database}", "-qf", fields, *paths):
        if match := re.fullmatch(r"owner (\w\S*) (\S+)", line):
            wanted = shlex.quote(f"{match[1]}-{match[2]}")
            elsewhere = "" if folder == _HOST else f"--installroot={shlex.quote(str(folder))} "
            cure = f"Install {match[1]}-debuginfo, which has its symbols"
            return DebugPackage(cure, [f"sudo dnf {elsewhere}debuginfo-install {wanted}"])
    return None


def _ask_apk(root: _Root, paths: list[str]) -> DebugPackage | None:
    """Each package is a paragraph, with `F:` lines of folders and their `R:` lines of files."""
    for paragraph in root.text("/lib/apk/db/installed").split("\n\n"):
        fields, is_owner = {"F": ""}, False
        for key, _, value in (line.partition(":") for line in paragraph.splitlines()):
            fields[key] = value
            is_owner |= key == "R" and f"/{fields['F']}/{value}" in paths
        if is_owner and (origin := fields.get("o") or fields.get("P")) and "V" in fields:
            wanted = shlex.quote(f"{origin}-dbg={fields['V']}")
            cure = f"Install {origin}-dbg, if Alpine builds it"
            if root.folder is None:
                return DebugPackage(f"{cure}, in a container of this image", [f"apk add {wanted}"])
            elsewhere = "" if root.folder == _HOST else f"--root {shlex.quote(str(root.folder))} "
            return DebugPackage(cure, [f"sudo apk add {elsewhere}{wanted}"])
    return None


def _by_release(root: _Root, path: str) -> DebugPackage | None:
    """For a root whose package database cannot be asked."""
    system, is_packaged = root.release("ID"), not path.startswith("/usr/local/")
    if system not in _SERVERS or not (is_packaged and path.startswith(("/usr/", "/lib", "/bin"))):
        return None
    if system == "fedora":
        return _with_dnf(path, "its debuginfo", _SERVERS[system])
    cure = "Install its -dbgsym package in a container of this image"
    return DebugPackage(cure, [], server=_SERVERS[system])


def _by_package_note(file: ObjectFile, path: str) -> DebugPackage | None:
    """Fedora's binaries say in JSON which source package they were built from."""
    with suppress(FileError, ValueError, KeyError, TypeError, RecursionError):
        text = file.section_bytes(".note.package").tobytes()
        note = json.loads(text[text.index(b"{") : text.rindex(b"}") + 1])
        if note["type"] == "rpm":
            server = _SERVERS["fedora"] if "fedora" in note.get("osCpe", "") else ""
            return _with_dnf(path, f"the debuginfo of {note['name']}-{note['version']}", server)
    return None


def _with_dnf(path: str, what: str, server: str) -> DebugPackage:
    command = f"sudo dnf debuginfo-install {shlex.quote(path)}"
    return DebugPackage(f"Install {what} where it ran", [command], server=server)
