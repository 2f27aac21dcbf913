"""Checks a value against a JSON Schema. It imports only `model`, so that a worker process starts quickly.

`validator` does the check and `wording` explains a refusal. `weight` tells which checks are sure to be quick,
and `worker` runs all others where they can be stopped.
"""
