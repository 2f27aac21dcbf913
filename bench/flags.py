"""What evaluating a flag costs, beside a setting's read and django-waffle."""

import json
import sys
import timeit
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.utils.functional import SimpleLazyObject

from raftstore.config import Config, Flag, wait_for
from raftstore.config.connection import find_cluster

PREFIX = "bench-flags"
# The user meets none of the first four, so each is evaluated before the percentage.
FIVE_RULES = [
    {"when": {"language": ["de", "fr"]}},
    {"when": {"staff": [True]}},
    {"when": {"id": [1001, 1002]}},
    {"when": {"groups": ["beta"]}},
    {"percent": 50},
]


def flags(options):
    """In one process, for a request with a logged-in user whose groups are loaded."""
    from bench.settings import measure
    from bench.systems import Ours, running
    from bench.table import number

    with running(Ours, size=1) as cluster:
        rows = measure(cluster, "bench.flags")
    yield "measure", "time"
    for label, value, unit in rows:
        yield label, f"{number(value)} {unit}"


def _best_ns(expressions, names):
    """They take turns, so that a busy moment cannot favour one."""
    timers = {
        label: (timeit.Timer(code, globals=names), number) for label, (code, number) in expressions.items()
    }
    rounds = [
        {label: timer.timeit(number) / number for label, (timer, number) in timers.items()} for _ in range(15)
    ]
    return [(label, min(each[label] for each in rounds) * 1e9, "ns") for label in expressions]


def _rows():
    import waffle
    from django.contrib.auth.models import Group, User
    from django.test import RequestFactory

    class Shop(Config, prefix=PREFIX):
        page_size: int = 20
        on, five, one, many = Flag(), Flag(), Flag(), Flag()

    rules = {
        "five": FIVE_RULES,
        "one": [{"when": {"id": [2]}}],
        "many": [{"when": {"id": [*range(2, 10_002)]}}],
    }
    with find_cluster().connect() as store:
        values = {f"{PREFIX}/{name}": {"rules": listed} for name, listed in rules.items()}
        wait_for(store.txn(values | {f"{PREFIX}/on": True}), 30)

    user, request = User.objects.create(pk=1, username="ann"), RequestFactory().get("/")
    request.user, request.LANGUAGE_CODE = SimpleLazyObject(lambda: user), "en"
    for name in ("five", "four"):
        flag = waffle.get_waffle_flag_model().objects.create(
            name=name, languages="de,fr", staff=True, percent=50
        )
        flag.users.add(*(User.objects.get_or_create(pk=pk, username=pk)[0] for pk in (1001, 1002)))
        flag.groups.set([Group.objects.get_or_create(name="beta")[0]] * (name == "five"))

    expressions = {
        "Read a setting": ("shop.page_size", 50_000),
        "A flag that is on": ("shop.on.enabled_for(request)", 50_000),
        "Five rules with a percentage": ("shop.five.enabled_for(request)", 5000),
        "The same in waffle, with its cache warm": ("waffle.flag_is_active(request, 'five')", 50),
        "The same in waffle without groups, which take it a query": (
            "waffle.flag_is_active(request, 'four')",
            200,
        ),
        "A list of one id": ("shop.one.enabled_for(request)", 5000),
        "A list of 10,000 ids": ("shop.many.enabled_for(request)", 5000),
    }
    return _best_ns(expressions, {"shop": Shop(), "request": request, "waffle": waffle})


if __name__ == "__main__":
    settings.configure(
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "waffle"],
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(sys.argv[1], "db.sqlite3")}
        },
    )
    django.setup()
    call_command("migrate", verbosity=0)
    print(json.dumps(_rows()))
