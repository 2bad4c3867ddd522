"""The emulated machines: what each is made of, and how it is booted."""

import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from machines.debian import Packages

SOURCES = Path(__file__).parent / "guest"
_DISK_SIZE = 256 << 20
_MOST_SECONDS = 3600


@dataclass(frozen=True)
class Machine:
    name: str
    """As `uname -m` prints it."""
    architecture: str
    """As Debian calls it."""
    linux_architecture: str
    flavour: str
    """That of Debian's kernel."""
    qemu: tuple[str, ...]
    console: str
    chain_flag: str = "-fno-omit-frame-pointer"
    module_linker: str | None = None
    """For our own module. Debian's are linked by GNU ld."""
    runs_symbolizer: bool = False
    """It gets a copy of the package, for the lookup core's tests and `guest/running_kernel.py`."""
    kept: tuple[str, ...] = ("chains",)
    """The recordings that become fixtures."""

    def tool(self, name: str) -> str:
        return f"{self.name}-linux-gnu-{name}"


MACHINES = (
    Machine("x86_64", "amd64", "x86", "cloud-amd64", ("-M", "pc"), "ttyS0"),
    Machine(
        *(
            "aarch64",
            "arm64",
            "arm64",
            "cloud-arm64",
            ("-M", "virt", "-cpu", "neoverse-n1"),
            "ttyAMA0",
        ),
        module_linker="ld.lld",
        runs_symbolizer=True,
        kept=("chains", "copies"),
    ),
    Machine(
        "s390x", "s390x", "s390", "s390x", ("-M", "s390-ccw-virtio"), "ttysclp0", "-mbackchain"
    ),
)


class Guest:
    """A machine's folder. What was downloaded stays there for the next run."""

    def __init__(self, machine: Machine, folder: Path) -> None:
        self.machine, self._apt, self.folder = machine, folder / "apt", folder / machine.name
        self.packages = Packages(self._apt, machine.architecture)
        self.release = self.packages.newest(rf"linux-image-([\d.]+[-+]\w+-{machine.flavour})-dbg")[
            1
        ]
        self.root, self.debug = self.folder / "root", self.folder / "debug"
        self.output = self.folder / "output"
        self.workload = self.root / "workload"
        self.module = self.root / "lib/modules" / self.release / "spin.ko"
        self.vmlinux = self.debug / "usr/lib/debug/boot" / f"vmlinux-{self.release}"

    def build(self) -> None:
        """Fills `root` with Debian's programs and kernel, and our workload and module."""
        if not (self.folder / "unpacked").exists():
            self._unpack()
            (self.folder / "unpacked").touch()
        self._build_workload()
        self._build_module()

    def _unpack(self) -> None:
        packages, image = self.packages, f"linux-image-{self.release}"
        programs = packages.dependencies("busybox-static", "kmod", "linux-perf", "xfsprogs")
        packages.unpack([*programs, image], self.root)
        shutil.rmtree(self.root / "usr/share")
        packages.unpack([f"{image}-dbg"], self.debug)
        needed = packages.dependencies(f"linux-headers-{self.release}")
        headers = [name for name in needed if name.startswith("linux-headers")]
        packages.unpack(headers, self.folder / "headers")
        host = Packages(self._apt, run("dpkg", "--print-architecture").strip())
        host.unpack([name for name in needed if "kbuild" in name], self.folder / "headers")

    def _build_workload(self) -> None:
        run(
            *(self.machine.tool("gcc"), "-O1", "-g1", self.machine.chain_flag, "-nostdlib"),
            *("-static", "-fno-pie", "-fasynchronous-unwind-tables", "-Wall"),
            "-Wl,--build-id,--eh-frame-hdr,-z,max-page-size=4096",
            *(f"-ffile-prefix-map={SOURCES}=.", "workload.c", "-o", self.workload),
            cwd=SOURCES,
        )

    def _build_module(self) -> None:
        headers, build = self.folder / "headers/usr/src", self.folder / "module"
        shutil.rmtree(build, ignore_errors=True)
        build.mkdir()
        shutil.copy(SOURCES / "spin.c", build)
        flags = f"-g1 -ffile-prefix-map={build}=. -ffile-prefix-map={headers}=."
        (build / "Kbuild").write_text("obj-m := spin.o\n")
        (common,) = headers.glob("*-common")
        run(
            *("make", "-C", headers / f"linux-headers-{self.release}", "-f", common / "Makefile"),
            *(f"M={build}", f"ARCH={self.machine.linux_architecture}", "modules"),
            *(f"CROSS_COMPILE={self.machine.tool('')}", "CONFIG_DEBUG_INFO_BTF_MODULES="),
            *(f"LD={self.machine.module_linker or self.machine.tool('ld')}", f"KCFLAGS={flags}"),
        )
        shutil.copy(build / "spin.ko", self.module)
        run("depmod", "--basedir", self.root, self.release)

    def boot(self) -> None:
        """Fills `output` with what `guest/init` writes."""
        initramfs, disk, log = (self.folder / name for name in ("initramfs", "disk", "console"))
        for script in ("init", "running_kernel.py"):
            shutil.copy(SOURCES / script, self.root)
        run("sh", "-c", 'find . | cpio --quiet -o -H newc -O "$0"', initramfs, cwd=self.root)
        with disk.open("wb") as stream:
            stream.truncate(_DISK_SIZE)
        run(
            *(f"qemu-system-{self.machine.name}", *self.machine.qemu, "-m", "3072", "-no-reboot"),
            *("-nic", "none", "-display", "none", "-serial", f"file:{log}"),
            *("-kernel", self.root / "boot" / f"vmlinuz-{self.release}", "-initrd", initramfs),
            *("-append", f"console={self.machine.console} panic=-1"),
            *("-drive", f"file={disk},format=raw,if=virtio"),
            timeout=_MOST_SECONDS,
        )
        shutil.rmtree(self.output, ignore_errors=True)
        with tarfile.open(disk) as written:
            if not written.getmembers():
                raise SystemExit(f"{self.machine.name} wrote no recording; see {log}")
            written.extractall(self.output, filter="data")


def run(*command: str | Path, cwd: Path | None = None, timeout: int | None = None) -> str:
    return subprocess.check_output(command, cwd=cwd, timeout=timeout, text=True)
