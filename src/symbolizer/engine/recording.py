"""The door for a recording: its changes become layers."""

import numpy as np

from symbolizer.engine.layers import Layers
from symbolizer.engine.recorded_mappings import mapping_timeline
from symbolizer.engine.regions import Regions
from symbolizer.engine.steps import resolve_in_layers
from symbolizer.model.changes import Kind
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.file_finder import EarlyFinder
from symbolizer.modules.modules import Boot
from symbolizer.modules.opener import Opener
from symbolizer.modules.search import Searches
from symbolizer.runtimes.generated_code import GeneratedCode


def resolve(profile: Profile, cache: BinaryCache, *, lines: bool) -> Resolved:
    if stored := profile.hooks.stored_result(profile):
        return stored
    searches = Searches(cache.settings, cache.sources)
    finder = EarlyFinder(cache, searches, profile.system)
    profile = profile.hooks.place_files(profile, finder)
    generated, regions = GeneratedCode(profile, cache, lines=lines), Regions()
    pinned = np.array([regions.number(mapping) for mapping in profile.pinned], np.uint32)
    jit, translations = generated.jit_files(), generated.translations(finder)
    mappings = mapping_timeline([*profile.changes, *generated.guest_mappings], regions)
    layers = Layers(mappings, regions, *generated.announced(), *jit, *translations, pinned)
    opener = Opener(cache, searches, _boot(profile, regions), lines=lines)
    return profile.hooks.prune(resolve_in_layers(profile, layers, opener, generated.notes))


def _boot(profile: Profile, regions: Regions) -> Boot:
    files = (region.mapping.file for region in regions.items)
    boot = Boot(profile.system, fingerprint=profile.fingerprint)
    return boot._replace(kernel=next((f for f in files if f.kind is Kind.KERNEL), boot.kernel))
