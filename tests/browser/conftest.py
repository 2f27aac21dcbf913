import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, this thread has a running event loop."""
    with chromium() as browser:
        yield browser
