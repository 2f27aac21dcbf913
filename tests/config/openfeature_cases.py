"""Published flags with generated rules, and what `value_for` gives for generated contexts."""

import random
from decimal import Decimal
from typing import Literal, NamedTuple

from raftstore.config import Config, Context, Flag, Targeted, wait_for
from tests.config.generated_rules import random_context, random_rules

# How it is declared, its type in OpenFeature, and values as they may be stored.
KINDS = [
    (Flag, "boolean", [True, False]),
    (lambda: Targeted[Literal["a", "b", "c"]]("a"), "string", ["a", "b", "c"]),
    (lambda: Targeted[int](10), "integer", [0, 7.0, 500]),
    (lambda: Targeted[float](1), "float", [0.5, 7, -1]),
    (lambda: Targeted[Decimal](Decimal("4.90")), "string", [Decimal("1.10"), "2", 3]),
    (lambda: Targeted[dict[str, int]]({}), "object", [{}, {"a": 1}]),
]


class Case(NamedTuple):
    key: str
    kind: str
    id: str | None
    attributes: dict
    expected: object


def publish_cases(cluster, store, prefix, contexts):
    """Of each kind, one key is unset, one holds a plain value, and four hold rules."""
    rng = random.Random(0)
    kinds = {f"k{n}_{copy}": kind for n, kind in enumerate(KINDS) for copy in range(6)}
    shop = type("Shop", (Config,), {name: kind[0]() for name, kind in kinds.items()}, prefix=prefix)()
    cluster.manage_here("raft_config", "check", "--publish")
    values = {
        f"{prefix}/{name}": random_rules(rng, lambda rng, stored=stored: rng.choice(stored))
        for name, (*_, stored) in kinds.items()
        if not name.endswith("_0")
    }
    values |= {f"{prefix}/{name}": kind[2][1] for name, kind in kinds.items() if name.endswith("_1")}
    values[f"{prefix}/k0_2"] = {"percent": 40, "users": ["ann", 7]}
    wait_for(store.txn(values), 30)
    cases = []
    for id, attributes in (random_context(rng) for _ in range(contexts)):
        for name, (_, kind, _) in kinds.items():
            value = getattr(shop, name).value_for(Context(id, **attributes))
            expected = str(value) if isinstance(value, Decimal) else value
            cases.append(Case(f"{prefix}/{name}", kind, id, attributes, expected))
    return cases
