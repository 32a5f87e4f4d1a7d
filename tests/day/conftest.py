import pytest

from tests.day.sites import Site, during


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return Site.after_a_night(tmp_path_factory.mktemp("traffic"), "traffic", during(0, 14))


@pytest.fixture
def site(trained, tmp_path):
    return trained.copy(tmp_path)
