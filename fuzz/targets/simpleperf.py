"""The feature in which simpleperf embeds symbols, for the C scan."""

from tests.support.simpleperf import FILE, every_kind


def seeds(folder):
    yield every_kind().features[FILE]
