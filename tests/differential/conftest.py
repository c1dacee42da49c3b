import pytest

from tests.differential.stock import Stock


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    with Stock(tmp_path_factory.mktemp("classes")) as program:
        yield program
