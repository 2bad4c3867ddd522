"""Editors, `help()`, the reference and shells know the interface. `typed_calls.py` is for mypy."""

import ast
import inspect
import os
import re
import sys
from typing import Literal, get_args, get_origin

import jedi
import pytest

import symbolizer
from docs import generate_api
from symbolizer.analysis.comparison import Share
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import By
from symbolizer.writers import FORMATS
from symbolizer.writers.tables import ResultTable
from tests.support.tools import CLI, ROOT, run


def public_calls():
    for name in symbolizer.__all__:
        value = getattr(symbolizer, name)
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value):
            for member, method in vars(value).items():
                if inspect.isfunction(method) and generate_api.is_public(name, member):
                    yield method


def test_jedi_completes_every_name_and_the_methods_of_a_result(tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))

    def offered(text):
        script = jedi.Script(
            f"import symbolizer\n{text}", environment=jedi.InterpreterEnvironment()
        )
        return {completion.name for completion in script.complete()}

    assert offered("symbolizer.") >= set(symbolizer.__all__)
    assert "callers" in offered("symbolizer.Symbolizer().symbolize('p').")


def test_type_checkers_are_told_of_the_names_that_exist():
    nodes = ast.walk(ast.parse(inspect.getsource(symbolizer)))
    told = [node.asname for node in nodes if isinstance(node, ast.alias) and node.asname]
    assert sorted(told) == symbolizer.__all__


def test_importing_the_package_loads_neither_numpy_nor_typing():
    program = "import sys, symbolizer.cli; print(*sys.modules)"
    loaded = run(sys.executable, "-S", "-c", program, cwd=ROOT / "src").split()
    assert "symbolizer" in loaded
    assert not {"numpy", "typing"} & set(loaded)


@pytest.mark.parametrize(
    ("literal", "accepted"),
    [
        (symbolizer.GroupBy, list(By)),
        (symbolizer.CallsBy, [by for by in By if not by.is_of_tasks]),
        (symbolizer.WeighBy, list(Weight)),
        (symbolizer.SortBy, list(Share)),
        (symbolizer.TableName, list(ResultTable)),
        (symbolizer.FormatName, [known.name for known in FORMATS]),
    ],
)
def test_a_literal_has_the_words_that_are_accepted(literal, accepted):
    assert set(get_args(literal)) == set(accepted)


def words_of(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in words_of(part)]


def test_help_lists_the_words_that_an_argument_takes():
    assert '"thread"' in symbolizer.Result.top.__doc__
    for call in public_calls():
        for name, parameter in inspect.signature(call).parameters.items():
            for word in words_of(parameter.annotation):
                assert f'"{word}"' in call.__doc__, f"{call.__qualname__}({name})"


def test_the_reference_is_current():
    assert generate_api.PAGE.read_text() == generate_api.page(), "run python docs/generate_api.py"


def test_the_reference_has_every_public_name():
    assert sorted(" ".join(generate_api.SECTIONS.values()).split()) == symbolizer.__all__


def test_every_type_that_public_objects_give_is_exported():
    types = re.findall(r"-> (.*)`|`\w+: (.*?)`", generate_api.page())
    named = set(re.findall(r"(?<!\.)\b[A-Z]\w+", str(types)))
    assert "SourceListing" in named
    standard = {"Any", "Literal", "NDArray", "None", "Path", "Sequence"}
    assert named - standard - set(symbolizer.__all__) == set()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", "plain,report"),
        ("report perf.data --by th", "plain,thread"),
        ("convert --sysr", "plain,--sysroot"),
        ("report per", "file,per"),
        ("doctor perf.data --search ap", "file,ap"),
    ],
)
def test_bash_completes_commands_options_choices_and_files(typed, offered):
    environment = os.environ | {
        "_SYMBOLIZER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"symbolizer {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert run(*CLI, env=environment).split() == [offered]
