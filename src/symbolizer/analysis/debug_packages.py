"""Asks dpkg or rpm which package holds the debug symbols of an installed file."""

import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

_SECONDS = 10
# Debian and Ubuntu name the rest BINARY-dbgsym. These sources keep a -dbg package of their own.
_DEBIAN_EXCEPTIONS = {
    r"glibc": "libc6-dbg",
    r"(python[23]\.\d+|openjdk-\d+)": r"\1-dbg",
    r"openjdk-lts": "openjdk-11-dbg",
    r"perl": "perl-debug",
}
_RPM_DATABASES = ("var/lib/rpm", "usr/lib/sysimage/rpm")


class DebugPackage(NamedTuple):
    owner: str
    """The package that holds the file."""
    name: str
    command: str
    is_download: bool = False
    """The command only fetches the package, as the file is not this machine's."""


def debug_package(file: Path) -> DebugPackage | None:
    """For a file of this machine, or of an unpacked root that has its package database."""
    for root in file.parents:
        paths = _spellings(f"/{file.relative_to(root)}")
        try:
            if (root / "var/lib/dpkg/status").is_file() and (found := _ask_dpkg(root, paths)):
                return found
            for database in _RPM_DATABASES:
                if (root / database).is_dir():
                    return _ask_rpm(root, database, paths)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return None
    return None


def _spellings(path: str) -> list[str]:
    """With /usr merged, a file that runs as /usr/lib/x may be packaged as /lib/x."""
    return [path, path.removeprefix("/usr") if path.startswith("/usr/") else f"/usr{path}"]


def _output(*command: str) -> list[str]:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
    )
    return done.stdout.decode(errors="replace").splitlines()


def _ask_dpkg(root: Path, paths: list[str]) -> DebugPackage | None:
    query = "dpkg-query", f"--admindir={root / 'var/lib/dpkg'}"
    patterns = (re.sub(r"([*?[\\])", r"\\\1", path) for path in paths)
    owners = (
        re.match(r"(\w[\w.+:-]*)(, .*)?: /", line) for line in _output(*query, "-S", *patterns)
    )
    if (owner := next(filter(None, owners), None)) is None:
        return None
    fields = "-f=${Package} ${source:Package} ${Version} ${Architecture}\n"
    package, source, version, machine = " ".join(_output(*query, "-W", fields, owner[1])).split()
    name = f"{package}-dbgsym"
    for pattern, template in _DEBIAN_EXCEPTIONS.items():
        if (match := re.fullmatch(pattern, source)) and package != "libc-bin":
            name = match.expand(template)
    is_foreign = root != Path("/") or [machine] != _output("dpkg", "--print-architecture")
    wanted = shlex.quote(f"{name}{f':{machine}' if is_foreign else ''}={version}")
    verb = "sudo apt install" if root == Path("/") else "apt download"
    return DebugPackage(package, name, f"{verb} {wanted}", root != Path("/"))


def _ask_rpm(root: Path, database: str, paths: list[str]) -> DebugPackage | None:
    fields = "--queryformat=owner %{NAME} %{VERSION}-%{RELEASE}.%{ARCH}\n"
    for line in _output("rpm", f"--root={root}", f"--dbpath=/{database}", "-qf", fields, *paths):
        if match := re.fullmatch(r"owner (\w\S*) (\S+)", line):
            wanted = shlex.quote(f"{match[1]}-{match[2]}")
            elsewhere = "" if root == Path("/") else f"--installroot={shlex.quote(str(root))} "
            command = f"sudo dnf {elsewhere}debuginfo-install {wanted}"
            return DebugPackage(match[1], f"{match[1]}-debuginfo", command)
    return None
