import asyncio
from concurrent.futures import ThreadPoolExecutor
from unittest import TestCase

import pytest

from raftstore.config import ConfigError, pinned


def test_overrides_nest_and_leave_other_settings_as_they_are(shop, write):
    write(b=7)
    with shop.override(a=1):
        with shop.override(a=2, b=2), ThreadPoolExecutor() as other_thread:
            assert other_thread.submit(lambda: (shop.a, shop.b)).result() == (2, 2)
        assert (shop.a, shop.b) == (1, 7)


def test_it_decorates_functions_coroutines_and_test_cases_and_leaves_nothing_behind(shop):
    @shop.override(a=1)
    def function():
        return shop.a

    @shop.override(a=2)
    async def coroutine():
        return shop.a

    @shop.override(a=3)
    class Case(TestCase):
        def runTest(self):
            self.assertEqual(shop.a, 3)

    result = Case().run()

    assert (function(), asyncio.run(coroutine()), result.wasSuccessful()) == (1, 2, True)
    with pytest.raises(ConfigError):
        _ = shop.a


def test_it_wins_over_live_and_pinned_values(shop, write):
    assert shop.a == 0
    with pinned():
        write(a=1)
        with shop.override(a=9):
            assert shop.a == 9
        assert shop.a == 0
    assert shop.a == 1


def test_a_wrong_name_or_value_is_refused(shop):
    with pytest.raises(TypeError, match="no setting named typo"):
        shop.override(typo=1)
    with pytest.raises(ValueError, match="Expected `int`"):
        shop.override(a="1")
