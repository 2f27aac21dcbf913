import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from raftstore.server.openapi import describe_api
from tests.api.lanes import Api, later
from tests.cluster.harness import Cluster

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
schema = schemathesis.openapi.from_dict(describe_api(), config=schemathesis.Config(seed=1))
# Otherwise many requests would carry a made-up token, and get no further than their 401.
schema.config.generation.update(with_security_parameters=False)
# A watch's reply never ends.
OPERATIONS = [found.ok() for found in schema.exclude(operation_id="Watch").get_all_operations()]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A node with something of each kind, so that lists are not empty."""
    with Cluster(tmp_path_factory.mktemp("fuzzed")) as cluster:
        api = Api(cluster.form(1).nodes[0])
        api.put("a/b", [1])
        api.put("0", 1, secret=True, ttl=600)
        api.ok("PUT", "keys/a/c", {"value": 1, "apply_at": later(600)})
        api.ok("PUT", "schemas/a", {"schema": True})
        yield api.granted(admin=True)  # under a name that no generated request will revoke
        assert "Traceback" not in api.node.log


def test_the_node_serves_the_description(target):
    assert target.ok("GET", "openapi.json") == json.loads(json.dumps(describe_api()))


# `schema.parametrize` gives all its tests one id, and then xdist runs only the first.
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.label)
@given(data=strategies.data())
@settings(
    derandomize=True,
    database=None,
    max_examples=16,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
def test_no_request_gets_a_fault_or_an_undocumented_reply(operation, target, data):
    case = data.draw(strategies.one_of(*map(operation.as_strategy, schemathesis.GenerationMode)))
    # A read that waits for a revision to come ends in a 503, by design.
    for fields in (case.query, case.body):
        if isinstance(fields, dict):
            fields.pop("min_revision", None)
            # The node would send its events to whatever host was made up.
            if "webhooks" in operation.path and "://" in str(fields.get("url")):
                fields["url"] = ""

    reply = case.call_and_validate(base_url=target.node.url, headers=target.headers, checks=CHECKS)

    assert reply.status_code != 401
