"""Rules for the C core that no compiler's warning covers."""

import os
import re
import subprocess

import pytest

from tests.support.tools import ROOT, need

pytestmark = pytest.mark.toolchain
CURSOR = "core/base/cursor.h"
FIELDS = "data|size|position|big_endian|failed"
SOURCES = [*(ROOT / "src").rglob("*.[ch]"), *(ROOT / "fuzz").rglob("*.c")]


def files_that_assign_to_a_cursor(folder, sources):
    """With the fields made constant, the compiler refuses each assignment to one."""
    text = (ROOT / "src" / CURSOR).read_text()
    fields = re.search(r"typedef struct \{.*?\} sym_cursor;", text, re.DOTALL)[0]
    constant = re.sub(r"(size_t|bool) ", r"const \1 ", fields).replace("*data", "*const data")
    (folder / CURSOR).parent.mkdir(parents=True)
    (folder / CURSOR).write_text(text.replace(fields, constant))
    command = [need("gcc"), "-fsyntax-only", "-w", "-I", folder, "-I", ROOT / "src", *sources]
    errors = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    assert "fatal error" not in errors.stderr, errors.stderr
    refusal = rf"([\w.]+):\d+:\d+: error: \w+ of read-only member '(?:{FIELDS})'"
    return set(re.findall(refusal, errors.stderr))


def test_only_the_cursors_own_header_assigns_to_its_fields(tmp_path):
    culprit = tmp_path / "culprit.c"
    culprit.write_text(f'#include "{CURSOR}"\nvoid widen(sym_cursor *c) {{ c->size += 1; }}\n')
    sources = [culprit, *(path for path in SOURCES if path.suffix == ".c")]
    assert files_that_assign_to_a_cursor(tmp_path, sources) == {"cursor.h", "culprit.c"}


def test_only_the_cursors_own_header_makes_one_from_fields():
    literal = re.compile(r"\(sym_cursor\) *\{|sym_cursor \w+ = \{")
    assert [path.name for path in SOURCES if literal.search(path.read_text())] == ["cursor.h"]


def test_no_case_is_a_bare_number():
    assert [path.name for path in SOURCES if re.search(r"\bcase \d", path.read_text())] == []
