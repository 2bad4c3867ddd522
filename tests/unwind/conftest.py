import platform

import pytest

from tests.support.tools import record
from tests.support.unwinding import DWARF, ROUNDS, build_stacks


@pytest.fixture(autouse=True, scope="session")
def _on_x86_64():
    if platform.machine() != "x86_64":
        pytest.skip("the fixtures are built for an x86-64 host")


@pytest.fixture(scope="session")
def stacks_program(tmp_path_factory):
    return build_stacks(tmp_path_factory.mktemp("stacks"))


@pytest.fixture(scope="session")
def stacks_recording(stacks_program):
    return record(stacks_program.with_name("perf.data"), stacks_program, ROUNDS, options=DWARF)
