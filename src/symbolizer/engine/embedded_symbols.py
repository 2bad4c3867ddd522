"""Names from the symbol tables that a recording carries."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.ids import groups
from symbolizer.engine.engine import Named
from symbolizer.model.changes import Mapping
from symbolizer.model.locations import LocationList
from symbolizer.model.names import NameTree
from symbolizer.model.resolved import Region
from symbolizer.model.status import STATUSES, Status, Trust


def use_embedded_symbols(
    tables_of: Callable[[Mapping], Iterable[tuple[NameTree, int]]],
    regions: Sequence[Region],
    site_region: U32,
    addresses: U64,
    named: Named,
    link_addresses: U64,
) -> None:
    """Updates `named` and `link_addresses`. A verified file's names stay, for their lines."""
    rows, locations = LocationList(named.ids, named.table.parts).columns()
    is_assumed = np.array([part.trust is Trust.ASSUMED for part in locations.parts], bool)
    is_open = (locations.status != STATUSES.index(Status.OK)) | is_assumed[locations.part]
    open_sites = np.flatnonzero(is_open[rows] & (site_region != 0))
    for region, among in groups(site_region[open_sites]):
        sites = open_sites[among]
        part = locations.parts[locations.part.item(rows.item(sites[0]))]
        for symbols, bias in tables_of(regions[region].mapping):
            found, table = symbols.lookup(addresses[sites], bias)
            hits, sites = sites[found != 0], sites[found == 0]
            own = part._replace(trust=None, table=table)
            named.ids[hits] = named.table.ids_of(own, found[found != 0])
            link_addresses[hits] = addresses[hits] - np.uint64(bias)
            if not len(sites):
                break
