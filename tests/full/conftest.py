import pytest

from tests.client.conftest import frozen, scripted  # noqa: F401
from tests.earlier.release import Release


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """Release 0.1.0."""
    return Release(tmp_path_factory.mktemp("earlier"))
