"""Setting and reading schemas."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice

import msgspec
from msgspec import Raw
from sqlite_utils import Database

from raftstore.checking.spelling import check_spelling, warning_about
from raftstore.checking.worker import Candidate
from raftstore.model import requests
from raftstore.model.api.schemas import Schema, Schemas
from raftstore.model.clock import to_datetime
from raftstore.model.errors import Conflict, Invalid, TooLarge
from raftstore.model.keys import check_prefix, covered_by, has_edge_space, prefixes_of, spans
from raftstore.model.limits import MAX_BODY_BYTES, MAX_SCHEMA_BYTES, MIB
from raftstore.model.schemas import ANNOTATIONS, FORMAT, WRITE_ONLY, marks_of
from raftstore.model.values import check_value, json_type
from raftstore.model.wording import joined
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.core.paging import LAST_ID, page_of_names
from raftstore.operations.keys import now_secret
from raftstore.operations.naming import check_granted
from raftstore.operations.publishing import Publication, check_dormant_secrets, covering
from raftstore.operations.validation import Rule, compile_schema, violations
from raftstore.state import secrets
from raftstore.state.canaries import RUNNING
from raftstore.state.documents import KeyOp
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import SCHEDULED
from raftstore.state.schemas import (
    SCHEMAS,
    TARGETED_KEYS,
    SetSchema,
    SetSchemas,
    described_under,
    no_such_schema,
    version_of,
)
from raftstore.state.state import State, overhead_of_document
from raftstore.storage.database import read_summary
from raftstore.storage.history import audit_rows

VALUES_PER_STEP = 10_000
MAX_LISTED = 20
_ANNOTATION_TYPES = {"description": "string", WRITE_ONLY: "boolean"}


@operation
async def list_schemas(attempt: Attempt, request: requests.ListSchemas) -> Schemas:
    visible, text = attempt.principal.visible(request.prefix), request.search.casefold()
    schemas = attempt.node.state[SCHEMAS]
    if request.only == "targeted":
        names = sorted(
            filter(covered_by(visible), await attempt.read(lambda state: list(state[TARGETED_KEYS])))
        )
    else:
        names = await attempt.read(lambda state: described_under(state, visible, request.after))
    if not request.only:
        above = {prefix for part in visible for prefix in prefixes_of(part)}.difference(visible)
        names = sorted([*names, *above])

    def matches() -> Iterator[str]:
        place = 0
        while place < len(names):
            name, place = names[place], place + 1
            schema = schemas.get(name) if text in name.casefold() else None
            if schema and (request.only != "declared" or marks_of(schema).is_declared):
                yield name
                if request.fold and (slash := name.find("/", len(check_prefix(request.prefix)) + 1)) > 0:
                    place = bisect_left(names, name[:slash] + "0")  # "0" follows "/"

    page = await asyncio.to_thread(page_of_names, matches(), request, lambda name: len(schemas.get(name, "")))
    return await _listed(attempt, *page)


@operation
async def look_up_schemas(attempt: Attempt, request: requests.LookUpSchemas) -> Schemas:
    keys = filter(attempt.principal.rights.may_read, map(check_prefix, request.keys))
    prefixes = await asyncio.to_thread(lambda: sorted({each for key in keys for each in prefixes_of(key)}))
    return await _listed(attempt, prefixes, None)


async def _listed(attempt: Attempt, prefixes: list[str], following: str | None) -> Schemas:
    found = zip(
        prefixes, await attempt.read(lambda state: list(map(state[SCHEMAS].get, prefixes))), strict=True
    )
    return Schemas([Schema(prefix, Raw(each), version_of(each)) for prefix, each in found if each], following)


@operation
async def get_schema(attempt: Attempt, request: requests.GetSchema) -> Schema:
    prefix = check_prefix(request.prefix)
    is_visible = bool(attempt.principal.visible(prefix))
    if (schema := await attempt.read(lambda state: state[SCHEMAS].get(prefix))) is None or not is_visible:
        raise no_such_schema(prefix)
    published_at = await _published_at(attempt, prefix) if request.dated else None
    return Schema(prefix, Raw(schema), version_of(schema), published_at)


async def _published_at(attempt: Attempt, prefix: str) -> datetime:
    """If the audit log no longer goes back so far, this is the time at which it starts."""

    def find(db: Database) -> int:
        rows = audit_rows(db, LAST_ID, action="schema.put", subject=prefix)
        return next((row[5] for _, row in rows if row[1] == prefix), read_summary(db).oldest_audit_ms)

    await attempt.node.saved(attempt.deadline_ms)
    return to_datetime(await attempt.query(find, 0))


@operation
def delete_schema(attempt: Attempt, request: requests.DeleteSchema) -> Plan:
    prefix = attempt.principal.publishable_prefix(request.prefix)
    attempt.require_fresh()
    publication = Publication(attempt, prefix, None, request.if_version)
    return Plan(SetSchema(prefix, None, if_version=publication.if_version))


@operation
async def put_schema(attempt: Attempt, request: requests.PutSchema) -> Plan:
    prefix = attempt.principal.publishable_prefix(request.prefix)
    schema = check_value(request.schema)
    [action], warning = await _plan(attempt, schema, {prefix: schema}, request.if_version)
    return Plan(action, warning)


@operation
async def put_schemas(attempt: Attempt, request: requests.PutSchemas) -> Plan:
    rules = _members(shared := check_value(request.schema))
    if rules.keys() & set(ANNOTATIONS):
        raise Invalid("A schema for many prefixes cannot have annotations. Give them for each prefix.")
    if len(shared) * len(request.annotations) > MAX_BODY_BYTES:
        raise TooLarge(f"The schemas come to more than {MAX_BODY_BYTES // MIB} MiB. Send fewer at once.")

    def annotated() -> dict[str, bytes]:
        return {
            attempt.principal.publishable_prefix(prefix): msgspec.json.encode(rules | _annotations(given))
            for prefix, given in request.annotations.items()
        }

    actions, warning = await _plan(attempt, shared, await asyncio.to_thread(annotated), None)
    return Plan(SetSchemas(actions), warning)


def _members(value: bytes) -> dict[str, Raw]:
    if json_type(value) != "object":
        raise Invalid("The schema, and the annotations of each prefix, must be objects.")
    return msgspec.json.decode(value, type=dict[str, Raw])


def _annotations(given: Raw) -> dict[str, Raw]:
    """They are not compiled, so they may hold nothing that could make a schema unusable."""
    for name, value in (found := _members(check_value(given))).items():
        if name not in ANNOTATIONS:
            raise Invalid(f"{name[:80]!r} is not an annotation. Put it in the schema.")
        if json_type(value) != (kind := _ANNOTATION_TYPES.get(name, json_type(value))):
            raise Invalid(f"The annotation {name!r} must be a {kind}.")
    return found


async def _plan(
    attempt: Attempt, shared: bytes, schemas: dict[str, bytes], if_version: str | None
) -> tuple[list[SetSchema], str | None]:
    """Also gives a warning. The schemas differ from `shared` only in annotations, so that is checked once."""
    if (size_bytes := max(map(len, [shared, *schemas.values()]))) > MAX_SCHEMA_BYTES:
        raise TooLarge(
            f"The schema is {size_bytes:,} bytes, which exceeds the limit of {MAX_SCHEMA_BYTES:,}."
        )
    await asyncio.to_thread(compile_schema, shared)
    await asyncio.to_thread(check_spelling, shared)
    warning = await asyncio.to_thread(warning_about, shared)
    is_declared = marks_of(shared).is_declared
    for prefix in schemas:
        if not is_declared or has_edge_space(prefix):
            await check_granted(attempt, prefix)

    def waiting(state: State) -> tuple[int, int, list[KeyOp], list[KeyOp], list[KeyOp]]:
        ways_back = [temporary.way_back for temporary in state[TEMPORARIES].values()]
        scheduled = [change.op for change in state[SCHEDULED].values() if not change.failure]
        tried = [op for canary in state[RUNNING].values() for op in canary.ops]
        return state.summary.revision, state.summary.schedule_stamp, ways_back, scheduled, tried

    def present(after: str | None, state: State) -> list[KeyOp]:
        keys = islice(state.keys.within(spans(schemas, after)), VALUES_PER_STEP)
        return [KeyOp(key, state.keys.records[key].value) for key in keys]

    async def check(what: str, ops: list[KeyOp]) -> list[dict[str, str]]:
        return await asyncio.to_thread(_violations, attempt, publications, what, ops)

    # The steps need not show one moment: the command is stale if anything changes after the first.
    revision, schedule_stamp, ways_back, scheduled, tried = await attempt.read(waiting)
    publications = {
        prefix: Publication(attempt, prefix, each, if_version) for prefix, each in schemas.items()
    }
    _check_room(attempt, schemas)
    await check_dormant_secrets(attempt, publications)
    found = await check("way back", ways_back) + await check("scheduled value", scheduled)
    found += await check("canary's value", tried)
    after, hides_plain = None, False
    is_hidden = covered_by(prefix for prefix, schema in schemas.items() if marks_of(schema).is_secret)
    while len(found) <= MAX_LISTED and (ops := await attempt.read(partial(present, after))):
        found += await check("value", ops)
        after = ops[-1].key
        hides_plain |= any(op.is_plain and is_hidden(op.key) for op in ops)
    if found:
        listed = "; ".join(map(_describe, found[:MAX_LISTED]))
        more = ", and more" if len(found) > MAX_LISTED else ""
        detail = f"The schema is violated by {listed}{more}. Change those values first."
        raise Conflict(detail, revision=revision, violations=found[:MAX_LISTED])
    actions = [
        SetSchema(prefix, each.schema, revision, schedule_stamp, each.if_version)
        for prefix, each in publications.items()
    ]
    secrecy = now_secret(attempt.node.state) if hides_plain else None
    return actions, joined(warning, secrecy)


def _check_room(attempt: Attempt, schemas: dict[str, bytes]) -> None:
    state = attempt.node.state
    growth_bytes = sum(len(each) - len(state[SCHEMAS].get(prefix, b"")) for prefix, each in schemas.items())
    overhead = sum(overhead_of_document(prefix) for prefix in schemas if prefix not in state[SCHEMAS])
    attempt.quota.check(state, attempt.peers, sum(map(len, schemas.values())), growth_bytes, 0, overhead)


def _describe(violation: dict[str, str]) -> str:
    what = violation["what"].replace("way back", "value to be restored")
    why = violation["message"].rstrip(".") if violation["rule"] == FORMAT else violation["rule"]
    return f"the {what} of {violation['key']!r} ({why})"


def _violations(
    attempt: Attempt, publications: dict[str, Publication], what: str, ops: Iterable[KeyOp]
) -> list[dict[str, str]]:
    candidates: dict[bytes, list[Candidate]] = defaultdict(list)
    hiding = {each for each in publications.values() if marks_of(each.schema).is_secret}
    for op in ops:
        for each in covering(publications, op.key):
            if op.value is None or each.schema is None:
                continue
            is_secret = not op.is_plain or secrets.must_be_hidden(attempt.node.state, op)
            if not is_secret or each.may_test(op.key):
                value = attempt.decrypted(op.key, op.value)
                is_hidden = is_secret or not hiding.isdisjoint(covering(publications, op.key))
                candidates[each.schema].append(Candidate(op.key, value, is_hidden))
    found = (each for schema, values in candidates.items() for each in violations(Rule(schema), values))
    return [each.facts | {"what": what, "detail": each.detail} for each in islice(found, MAX_LISTED + 1)]
