"""`symbolizer cache`."""

from collections.abc import Sequence

import click

from symbolizer.model.printable import printable
from symbolizer.settings import Settings
from symbolizer.symbols.index_cache import Entry, IndexCache


@click.group("cache")
def command() -> None:
    """Show or empty the cache of line indexes."""


@command.command()
def info() -> None:
    """Show where the indexes are, and how much room they take."""
    cache = IndexCache.of(Settings())
    entries = cache.entries()
    click.echo(f"folder:  {printable(str(cache.folder))}")
    click.echo(f"indexes: {_count(entries)}")
    click.echo(f"size:    {_size(entries)} of at most {cache.limit >> 20} MiB")


@command.command()
def clear() -> None:
    """Remove every index. Each is built again when it is next needed."""
    entries = IndexCache.of(Settings()).clear()
    count = _count(entries)
    click.echo(f"removed {count} {'index' if count == 1 else 'indexes'}, {_size(entries)}")


def _count(entries: Sequence[Entry]) -> int:
    return sum(entry.path.suffix == ".index" for entry in entries)


def _size(entries: Sequence[Entry]) -> str:
    size = sum(entry.size for entry in entries)
    return f"{size / (1 << 20):.1f} MiB" if size >= 1 << 20 else f"{size / 1024:.1f} KiB"
