"""Compares a prefix in two clusters, and plans to copy the differences. The other cluster is only read."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Raw

from raftstore.formats.importing import ImportPlan, matching
from raftstore.formats.stored import StoredKeys
from raftstore.model.errors import Forbidden, Invalid, NotFound, StoreError
from raftstore.model.flags.conditions import operators_of, texts_of
from raftstore.model.flags.rules import as_rules, parse_stored
from raftstore.model.keys import check_prefix
from raftstore.model.requests import Delete, Put, WhoAmI
from raftstore.store.interface import Store, published_schemas

_ID_NAME = re.compile(r"(?:.*[_.])?(?:id|pk|tenant)")


def compare_clusters(
    store: Store, other: Store, prefix: str, *, name: str, secret_keys: Collection[str] = ()
) -> ImportPlan:
    """Its `differences` lead from `store` to `other`, which is called `name`. It is not for applying.

    Of a secret, only whether it exists is compared.
    """
    here, there = _read_both(store, other, check_prefix(prefix), name, secret_keys)
    if not (here.items or there.items):
        raise NotFound(f"Neither cluster has keys under {prefix!r}. Check its spelling.")
    plan, secrets = ImportPlan(name, here.revision), []
    for key in sorted(here.items.keys() | there.items.keys()):
        ours, theirs = here.items.get(key), there.items.get(key)
        if ours and theirs and ours.secret and theirs.secret:
            secrets.append(key)
        elif ours and theirs and ours.secret == theirs.secret and here.holds(key, theirs.raw):
            plan.unchanged += 1
        else:
            plan.differences.append(here.difference(Put(key, theirs.raw or Raw()) if theirs else Delete(key)))
    plan.note("The values of these secrets are not compared: {}.", secrets)
    plan.note("These keys have a temporary change here: {}.", here.temporary)
    plan.note("These keys have a temporary change in the other cluster: {}.", there.temporary)
    return plan


def plan_promotion(
    store: Store,
    source: Store,
    prefix: str,
    *,
    name: str,
    only: Sequence[str] = (),
    exclude: Sequence[str] = (),
    prune: bool = False,
    copy_ids: bool = False,
    secret_keys: Collection[str] = (),
) -> ImportPlan:
    """A plan for `apply_import` that copies from `source`, which is called `name`.

    It leaves out secrets, keys that have a temporary change on either side and, without `copy_ids`, those
    whose rules list other ids. `kept` lists them all. To later imports, it is a change like any other.
    """
    prefix = check_prefix(prefix)
    here, there = _read_both(store, source, prefix, name, secret_keys)
    if not there.items:
        raise NotFound(f"{name} has no keys under {prefix!r}. Check its spelling.")
    keys = here.items.keys() | there.items.keys()
    chosen = matching("only", only, keys, prefix) if only else keys
    plan = ImportPlan(f"From {name}", here.revision)
    left_out: dict[str, list[str]] = {}
    for key in sorted(chosen - matching("exclude", exclude, keys, prefix)):
        ours, theirs = here.items.get(key), there.items.get(key)
        value = here.as_stored(key, theirs.raw) if theirs and theirs.raw else None
        if here.is_secret(key):
            reason = "secrets" if ours else "secrets that this cluster lacks"
        elif here.holds(key, value):
            plan.unchanged += 1
            continue
        elif key in there.temporary:
            reason = "keys that have a temporary change in the other cluster"
        elif key in here.temporary:
            reason = "keys that have a temporary change here"
        elif value and not copy_ids and _listed_ids(key, here, there) != _listed_ids(key, there, here):
            reason = "keys whose rules list other ids than here, since an id is someone else in each cluster"
        elif not (value or prune):
            reason = "keys that only this cluster has"
        else:
            plan.add(Put(key, value) if value else Delete(key), here)
            continue
        plan.kept.append(key)
        left_out.setdefault(reason, []).append(key)
    for reason, found in left_out.items():
        plan.note(f"The promotion leaves out {reason}: {{}}.", found)
    return plan


def _read_both(
    store: Store, other: Store, prefix: str, name: str, secret_keys: Collection[str]
) -> tuple[StoredKeys, StoredKeys]:
    """What is secret in either cluster counts as secret here."""
    our_id, here = _read(store, prefix)
    try:
        their_id, there = _read(other, prefix)
        # In one page, which a cluster that is upgraded later than this one can give too.
        there.schemas = published_schemas(other, prefix, limit=0)
        their_secrets = set(filter(there.is_secret, here.items.keys() | there.items.keys()))
    except StoreError as error:
        raise type(error)(f"{name}: {error.detail}") from None
    if our_id == their_id:
        raise Invalid(f"{name} is this very cluster. Check the URLs of both.")
    here.secrets.update(secret_keys, their_secrets)
    here.look_up_secrecy(there.items)
    return here, there


def _read(store: Store, prefix: str) -> tuple[str, StoredKeys]:
    """A key that the token may not read would look like one that is missing."""
    me = store.call(WhoAmI())
    if not me.rights.may_read(prefix):
        raise Forbidden(f"{me.author} may not read all of {prefix!r}.")
    return me.cluster_id, StoredKeys(store, prefix)


def _listed_ids(key: str, side: StoredKeys, other: StoredKeys) -> set[tuple[str | bytes, ...]]:
    """The people and tenants that the rules name by what a database assigns, each with the rule's value."""
    schemas, item = [side.schemas.of(key), other.schemas.of(key)], side.items.get(key)
    with suppress(Invalid):
        raw = item.raw if item and item.raw else b""
        rules = as_rules(parse_stored(raw, is_flag=any(each.is_flag for each in schemas))).rules
        splits = {each.marks.by for each in schemas} | {rule.by for rule in rules}
        return {
            (name, operator, member, bytes(rule.value))
            for rule in rules
            for name, condition in rule.when.items()
            for operator in ("in", "not_in")
            for member in texts_of(operators_of(condition).get(operator, []))
            if name in splits or _ID_NAME.fullmatch(name) or member.isdigit()
        }
    return set()
