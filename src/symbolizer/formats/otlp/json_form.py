"""OTLP's JSON. It is read by way of protocol buffers, and names are added to the JSON itself."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, Mask
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats.otlp import proto
from symbolizer.native.protobuf import Contents, Messages, Repeated, RepeatedNumbers

_RETIRED_KEYS = {proto.Profile: "sample", proto.Location: "line"}
"""Those of earlier versions, which would leave a profile empty or unnamed."""
_SPACE = re.compile(r"\s*")


def _documents(data: bytes, warnings: list[str]) -> list[Any]:
    """The documents of a file, which the Collector writes one to a line."""
    content, decoder = data.decode("utf-8-sig", "replace"), json.JSONDecoder()
    documents, at = list[Any](), 0
    while (space := _SPACE.match(content, at)) and space.end() < len(content):
        try:
            document, at = decoder.raw_decode(content, space.end())
        except (ValueError, RecursionError) as error:
            if not documents:
                raise FormatError(f"its JSON is cut short or damaged ({error})") from error
            warnings.append(f"its JSON is cut short or damaged ({error}); the rest was left out")
            break
        documents.append(document)
    return documents


def as_requests(data: bytes, warnings: list[str]) -> Strings:
    """Encoded, with only the fields that `proto` declares."""
    documents = _documents(data, warnings)
    try:
        if any(isinstance(document.get("dictionary"), list) for document in documents):
            raise FormatError(proto.OTHER_LAYOUT)
        if any("resource_profiles" in document for document in documents):
            raise FormatError("its keys are in snake_case, but OTLP's JSON has lowerCamelCase")
        return encoded(proto.Request, documents)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(proto.OTHER_LAYOUT) from error


def encoded(kind: type[Messages], objects: Sequence[Any]) -> Strings:
    """From JSON's objects. A `Strings` may stand for a list of messages in their encoding."""
    if kind in _RETIRED_KEYS and any(_RETIRED_KEYS[kind] in one for one in objects):
        raise FormatError(proto.OTHER_LAYOUT)
    columns = [text.repeated(b"", len(objects))]
    for name, field in kind.fields.items():
        key = _key(name)
        lists = [_listed(one.get(key)) for one in objects]
        counts, items = np.fromiter(map(len, lists), np.int64), chain.from_iterable(lists)
        if lists and isinstance(lists[0], Strings):
            columns.append(field.encode_lists(Repeated(counts, Strings.concatenate(lists))))
        elif isinstance(field, Contents):
            contents = encoded(field.of, list(items)) if field.of else Strings.of(items)
            columns.append(field.encode_lists(Repeated(counts, contents)))
        else:
            numbers = np.array([int(item) & LAST for item in items], np.uint64)
            columns.append(field.encode_lists(RepeatedNumbers(counts, numbers)))
    return text.paste(*columns)


def _key(field_name: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), field_name)


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, (list, Strings)) else [value]


def _children(parents: Sequence[Any], key: str) -> list[Any]:
    return [child for parent in parents for child in _listed(parent.get(key))]


def _objects(messages: Messages) -> Iterator[dict[str, int]]:
    """For messages whose fields are all numbers."""
    keys = list(map(_key, messages.fields))
    for row in zip(*(getattr(messages, name).tolist() for name in messages.fields), strict=True):
        yield {key: value for key, value in zip(keys, row, strict=True) if value}


def amended(
    data: bytes, lines: Repeated, functions: Repeated, strings: Repeated, is_kept: Mask | None
) -> bytes:
    """A line for each request, with these names, and with only the marked observations.

    `lines` has those of each location, and the next two what each request's table gains.
    """
    documents, line_counts = _documents(data, []), iter(lines.counts.tolist())
    new_lines = _objects(proto.Line(lines.items))
    new_functions = _objects(proto.Function(functions.items))
    new_strings = iter(strings.items.decoded())
    for number, document in enumerate(documents):
        tables = document.get("dictionary") or {}
        for location in _listed(tables.get("locationTable")) or [{}]:
            if count := next(line_counts):
                location["lines"] = list(islice(new_lines, count))
        if count := functions.counts.item(number):
            known = _listed(tables.get("functionTable")) or [{}]
            tables["functionTable"] = [*known, *islice(new_functions, count)]
        if count := strings.counts.item(number):
            known = _listed(tables.get("stringTable")) or [""]
            tables["stringTable"] = [*known, *islice(new_strings, count)]
    if is_kept is not None:
        _keep_observations(documents, is_kept)
    return "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in documents).encode()


def _keep_observations(documents: Sequence[Any], is_kept: Mask) -> None:
    """Remove the values and times that are not marked, and the samples that then have none."""
    marks, keys = iter(is_kept.tolist()), ("values", "timestampsUnixNano")
    scopes = _children(_children(documents, "resourceProfiles"), "scopeProfiles")
    for profile in _children(scopes, "profiles"):
        samples, profile["samples"] = _listed(profile.get("samples")), []
        for sample in samples:
            lists = {key: _listed(sample[key]) for key in keys if key in sample}
            own = list(islice(marks, max(map(len, lists.values()))))
            if any(own):
                kept = {key: list(compress(values, own)) for key, values in lists.items()}
                profile["samples"].append(sample | kept)
