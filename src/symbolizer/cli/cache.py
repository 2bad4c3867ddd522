"""`symbolizer cache`."""

from collections.abc import Sequence

import click

from symbolizer.cache.folder import DiskCache, Entry, Subfolder
from symbolizer.model.printable import printable
from symbolizer.settings import Settings


@click.group("cache")
def command() -> None:
    """Show or empty the cache of line indexes and unpacked files."""


@command.command()
def info() -> None:
    """Show where the cache is, and how much room it takes."""
    cache = DiskCache.of(Settings())
    entries = cache.entries(*Subfolder)
    click.echo(f"folder:  {printable(str(cache.folder / Subfolder.INDEXES))}")
    click.echo(f"indexes: {_count(entries, '.index')}")
    click.echo(f"size:    {_size(entries)} of at most {cache.limit >> 20} MiB")
    if others := _of_search_paths(entries):
        click.echo(f"of that: {_described(others)}, in {printable(str(cache.folder))}")


@command.command()
def clear() -> None:
    """Remove all that is not in use. Each entry is made again when it is next needed."""
    entries = DiskCache.of(Settings()).clear()
    others, count = _of_search_paths(entries), _count(entries, ".index")
    indexes = list(set(entries) - set(others))
    click.echo(f"removed {count} {'index' if count == 1 else 'indexes'}, {_size(indexes)}")
    if others:
        click.echo(f"removed {_described(others)}")


def _of_search_paths(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.path.parent.name != Subfolder.INDEXES]


def _described(entries: Sequence[Entry]) -> str:
    files, listings = _count(entries, ".file"), _count(entries, ".listing")
    return (
        f"{files} unpacked {'file' if files == 1 else 'files'} and "
        f"{listings} {'listing' if listings == 1 else 'listings'}, {_size(entries)}"
    )


def _count(entries: Sequence[Entry], suffix: str) -> int:
    return sum(entry.path.suffix == suffix for entry in entries)


def _size(entries: Sequence[Entry]) -> str:
    size = sum(entry.size for entry in entries)
    return f"{size / (1 << 20):.1f} MiB" if size >= 1 << 20 else f"{size / 1024:.1f} KiB"
