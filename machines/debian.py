"""Debian's packages for any architecture, unpacked into folders. Nothing is installed."""

import re
import subprocess
from pathlib import Path


class Packages:
    """Uses the host's apt sources, with lists and a cache of its own."""

    def __init__(self, folder: Path, architecture: str) -> None:
        self._folder = folder = folder / architecture
        options = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Dir::Cache": folder,
            "Dir::State": folder,
            "Dir::State::status": "/dev/null",
        }
        self._options = [f"-o{name}={value}" for name, value in options.items()]
        if not (folder / "updated").exists():
            (folder / "lists").mkdir(parents=True, exist_ok=True)
            self._apt("apt-get", "update")
            (folder / "updated").touch()

    def newest(self, pattern: str) -> re.Match[str]:
        """Of the packages whose names fit, the one with the highest numbers in its name."""
        names = self._apt("apt-cache", "pkgnames", pattern.partition("(")[0]).split()
        found = filter(None, (re.fullmatch(pattern, name) for name in names))
        return max(found, key=lambda match: list(map(int, re.findall(r"\d+", match[0]))))

    def dependencies(self, *names: str) -> list[str]:
        """The packages themselves, and all that they need."""
        plan = self._apt("apt-get", "install", "--simulate", *names)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def unpack(self, names: list[str], into: Path) -> None:
        self._apt("apt-get", "download", *names)
        into.mkdir(parents=True, exist_ok=True)
        for package in self._folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, into], check=True)
            package.unlink()

    def _apt(self, program: str, *arguments: str) -> str:
        command = [program, *self._options, *arguments]
        return subprocess.check_output(command, cwd=self._folder, text=True)
