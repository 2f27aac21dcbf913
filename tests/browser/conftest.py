import pytest

from tests.browser.chromium import chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, this thread has a running event loop."""
    with chromium() as browser:
        yield browser
