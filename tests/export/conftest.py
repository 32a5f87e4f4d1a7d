import pytest

from export.compiler import compile_graphs
from tests.export.models import Line, Pool


@pytest.fixture(scope="session")
def line_graphs():
    return compile_graphs(Line())


@pytest.fixture(scope="session")
def pool_graphs():
    return compile_graphs(Pool())
