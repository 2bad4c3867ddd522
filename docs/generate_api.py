"""Write docs/api.md from the docstrings of the public names: `python docs/generate_api.py`."""

import ast
import inspect
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple, get_args

import symbolizer

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
<!-- docs/generate_api.py writes this page from the docstrings. Edit those, and run it. -->

# Python API

Everything here is a name in `symbolizer`, and keeps working in later releases.
To begin, read [an analysis script](guide-analysis.md) or [embedding](guide-embedding.md)."""
SECTIONS = {
    "Finding files": "Symbolizer Request",
    "A recording": "read_profile Profile Event Result Top Row read_table",
    "Source lines": "Annotation SourceListing SourceLine HotAddress",
    "Many recordings": "merge diff Diff DiffRow trend Trend TrendRow",
    "Batches": "symbolize_many Batch Outcome State",
    "One binary": "Module Symbol Segment Listing",
    "A process": "AddressSpace Unwound Cut",
    "What a lookup returns": "Locations LocationTable Location Frame Status Trust Mark",
    "Missing names": "Diagnosis ModuleDiagnosis Finding Advice Attempt AnonymousRegion",
    "Archives": "Manifest ArchivedFile ArchivedModule RecordedFile",
    "Errors": "Error UsageError FileError",
    "Types of arguments": "GroupBy CallsBy WeighBy SortBy FormatName TableName",
}
# These classes have other members too, which are the library's own and may change.
ONLY_MEMBERS = {
    "Attempt": ["place", "outcome"],
    "Event": ["name", "unit"],
    "LocationTable": [],
    "Manifest": ["recording", "files", "modules", "missing"],
    "Profile": ["path", "format", "events", "lost", "warnings"],
    "RecordedFile": ["path", "build_id"],
}
INTERNAL_MEMBERS = ["Locations.columns", "Symbolizer.from_settings"]
SPELLED_OUT = {
    "Kind": 'Literal["function", "variable"]',
    "Mask": "NDArray[bool]",
    "U32": "NDArray[uint32]",
    "U64": "NDArray[uint64]",
}


class Attribute(NamedTuple):
    name: str
    declaration: str
    text: str | None


def page() -> str:
    paragraphs = [INTRODUCTION, inspect.getdoc(symbolizer).partition("\n\n")[2]]
    paragraphs.append(" · ".join(f"[{title}](#{anchor(title)})" for title in SECTIONS))
    for title, names in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for name in names.split():
            paragraphs += entry(name)
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", "\n\n".join(paragraphs)) + "\n"


def anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def entry(name: str) -> Iterator[str]:
    value = getattr(symbolizer, name)
    if words := get_args(value):
        yield f"`{name}` is one of " + ", ".join(f'`"{word}"`' for word in words) + "."
        return
    node = definition(value)
    yield f"### {name}"
    if isinstance(node, ast.FunctionDef):
        yield signature(name, node)
    elif value is symbolizer.Symbolizer:  # Users construct no other class.
        yield signature(name, dict(members(node))["__init__"])
    yield docstring(name, node)
    if isinstance(node, ast.FunctionDef):
        return
    if listed := bullets(one for one in attributes(node) if is_public(name, one.name)):
        yield listed
    for member, method in members(node):
        if is_public(name, member) and not is_property(method):
            yield signature(f"{name}.{member}", method)
            yield docstring(f"{name}.{member}", method)


def definition(value: type) -> ast.ClassDef | ast.FunctionDef:
    module = ast.parse(inspect.getsource(inspect.getmodule(value)))
    return next(node for node in module.body if getattr(node, "name", "") == value.__name__)


def is_public(owner: str, member: str) -> bool:
    if owner in ONLY_MEMBERS:
        return member in ONLY_MEMBERS[owner]
    return not member.startswith("_") and f"{owner}.{member}" not in INTERNAL_MEMBERS


def members(owner: ast.ClassDef) -> list[tuple[str, ast.FunctionDef]]:
    return [(node.name, node) for node in owner.body if isinstance(node, ast.FunctionDef)]


def is_property(method: ast.FunctionDef) -> bool:
    return any("property" in ast.unparse(decorator) for decorator in method.decorator_list)


def docstring(name: str, node: ast.ClassDef | ast.FunctionDef) -> str:
    if not (text := ast.get_docstring(node)):
        raise ValueError(f"{name} is public, and needs a docstring")
    return text


def signature(name: str, function: ast.FunctionDef) -> str:
    """Without the arguments' types, which the docstring gives in words."""
    arguments = function.args
    arguments.args = [argument for argument in arguments.args if argument.arg != "self"]
    for argument in arguments.args + arguments.kwonlyargs:
        argument.annotation = None
    returned = type_name(function.returns)
    arrow = "" if returned == "None" else f" -> {returned}"
    return f"**`{name}({ast.unparse(arguments)}){arrow}`**".replace("'", '"')


def type_name(annotation: ast.expr) -> str:
    name = ast.unparse(annotation).replace("'", "")
    return re.sub(r"\w+", lambda word: SPELLED_OUT.get(word[0], word[0]), name)


def attributes(owner: ast.ClassDef) -> Iterator[Attribute]:
    """Fields, an enum's members, properties, and what `__init__` sets with a docstring."""
    for name, statement, text in assignments(owner.body):
        if isinstance(statement, ast.AnnAssign):
            yield Attribute(name, f"{name}: {type_name(statement.annotation)}", text)
        else:
            yield Attribute(name, ast.unparse(statement).replace("'", '"'), text)
    for member, method in members(owner):
        if member == "__init__":
            for name, _, text in assignments(method.body):
                if text:
                    yield Attribute(name, name, text)
        elif is_property(method):
            declared = f"{member}: {type_name(method.returns)}"
            yield Attribute(member, declared, ast.get_docstring(method))


def assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str | None]]:
    """Each one's name and statement, and the docstring that follows it."""
    for statement, following in pairwise([*body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            has_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            name = ast.unparse(target).removeprefix("self.")
            yield name, statement, following.value.value if has_text else None


def bullets(listed: Iterable[Attribute]) -> str:
    """Neighbours that need no words share a line."""
    lines = []
    for text, group in groupby(listed, key=lambda attribute: attribute.text):
        declarations = ", ".join(f"`{attribute.declaration}`" for attribute in group)
        lines.append(f"- {declarations}: {' '.join(text.split())}" if text else f"- {declarations}")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
