"""Random rules, and random contexts that some of them match."""

ATTRIBUTES = {
    "country": ["DE", "AT", "de", ""],
    "tenant": ["acme", "42", 42, 42.0, "ключ"],
    "seats": [0, 5, "5", 7.5, -1, "many"],
    "app": ["2.1", "2.1.0-beta.2", "v2.10", 2, "new"],
    "plans": [[], ["pro"], ["pro", "edu", 7]],
    "trial": [True, False],
}
IDS = [*map(str, range(30)), "ann", "é"]
CONDITIONS = [
    ("id", ["1", 2, "ann"]),
    ("country", ["DE", "AT"]),
    ("country", "DE"),
    ("country", {"not_in": ["DE"]}),
    ("tenant", [42]),
    ("tenant", {"starts_with": "ac", "ends_with": ["me", "2"]}),
    ("tenant", {"contains": "лю"}),
    ("seats", {">=": 5, "<": 7.5}),
    ("seats", {">": 0}),
    ("seats", {"<=": 5}),
    ("app", {"version>=": "2.1"}),
    ("app", {"version<": "2.1.0"}),
    ("plans", ["edu", "7"]),
    ("plans", {"not_in": ["edu"]}),
    ("plans", {"contains": "pro"}),
    ("trial", [True]),
]


def random_rules(rng, make_value):
    def rule():
        share = {"percent": rng.choice([0, 33, 66.5, 100])} | rng.choice([{}, {}, {"by": "tenant"}])
        when = dict(rng.sample(CONDITIONS, rng.randint(0, 2)))
        return {"when": when, "value": make_value(rng)} | (share if rng.random() < 0.5 or not when else {})

    rules = [rule() for _ in range(rng.randint(0, 5))]
    return {"enabled": rng.random() < 0.9, "rules": rules, "otherwise": make_value(rng)}


def random_context(rng):
    """An id or None, and attributes."""
    attributes = {name: rng.choice(values) for name, values in ATTRIBUTES.items() if rng.random() < 0.8}
    return rng.choice(IDS) if rng.random() < 0.9 else None, attributes
