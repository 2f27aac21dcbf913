"""What the admin and the commands both decide."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec import Raw

from raftstore.config import Config, Setting
from raftstore.editing import plans
from raftstore.editing.flags import FlagState
from raftstore.editing.secrets import difference, masked
from raftstore.formats.conversion import parse_percent
from raftstore.model.api.accounts import Identity
from raftstore.model.api.base import Difference, Preview
from raftstore.model.api.keys import Item
from raftstore.model.errors import Invalid
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.protections import Protection
from raftstore.model.requests import Put, PutKey, Txn
from raftstore.model.rights import Rights
from raftstore.model.schemas import FLAG, TARGETED, KeySchema
from raftstore.model.values import encode_value

SCHEMA = KeySchema({FLAG: True, TARGETED: True, "default": False})
FOR_STAFF = {"enabled": True, "rules": [{"when": {"staff": True}, "value": True}], "otherwise": False}


def item(value, **more):
    raw = {} if value is None else {"raw": encode_value(value)}
    return Item(key="a", revision=3, updated_at=datetime.now(UTC), updated_by="user:ann", **raw, **more)


def flag(value, **more):
    return FlagState("a", item(value, **more), SCHEMA)


def decoded(raw):
    return json.loads(bytes(raw))


@pytest.mark.parametrize("unreadable", [flag(None, secret=True), flag({"rules": 5})])
def test_a_flag_whose_rules_cannot_be_read_can_only_be_switched_off(unreadable):
    assert decoded(unreadable.result_of(FlagEdit("off"))) is False
    for edit in (FlagEdit("on"), FlagEdit("percent", 5)):
        with pytest.raises(Invalid, match="could not keep them"):
            unreadable.result_of(edit)


def test_a_secret_flag_keeps_its_rules_without_showing_them():
    secret = flag(FOR_STAFF, secret=True)

    assert decoded(secret.result_of(FlagEdit("off"))) == FOR_STAFF | {"enabled": False}
    assert secret.stored is None


def test_a_cluster_that_knows_no_edits_is_sent_the_guarded_result():
    older = SimpleNamespace(call=lambda request: Identity("token:a", Rights()))

    request = flag(FOR_STAFF).request(older, FlagEdit("off"))

    assert (decoded(request.value), request.if_revision, request.edit) == (
        FOR_STAFF | {"enabled": False},
        3,
        None,
    )


def test_a_percentage_is_a_plain_number_up_to_100():
    assert [repr(parse_percent(text)) for text in ("10", " 12.5 %", ".5", "007")] == [
        "10",
        "12.5",
        "0.5",
        "7",
    ]
    for text in ("101", "-1", "nan", "1_0", "4,5", ""):
        with pytest.raises(Invalid, match="from 0% to 100%"):
            parse_percent(text)


def test_masking_reaches_every_secret_and_leaves_the_reply_alone():
    plain = Difference(key="a", op="put", raw=Raw(b"1"))
    secret = Difference(key="b", op="put", raw=Raw(b"2"), raw_previous=Raw(b"3"), secret=True)

    shown = masked({"preview": Preview(1, [plain, secret]), "items": [item(4, secret=True)]})

    assert shown["preview"].changes == [plain, Difference(key="b", op="put", secret=True)]
    assert not shown["items"][0].raw and secret.value == 2


def test_a_difference_is_masked_if_either_side_is_secret():
    assert difference(item(1, secret=True), item(2)) == Difference(key="a", op="put", secret=True)
    assert difference(None, item(2)) == Difference(key="a", op="put", raw=Raw(b"2"), created=True)


def test_a_dry_run_applies_declarations_that_are_not_published(store, prefix):
    class Mail(Config, prefix=prefix):
        port: int = 25
        password: str = Setting("", secret=True)

    txn = Txn([Put(f"{prefix}/port", Raw(b"26")), Put(f"{prefix}/password", Raw(b'"x"'))])

    assert [change.secret for change in plans.dry_run(store, txn).preview.changes] == [True, False]
    assert [op.secret for op in txn.ops] == [None, True]
    with pytest.raises(Invalid, match=r"not valid for Mail\.port"):
        plans.dry_run(store, PutKey(Raw(b'"x"'), f"{prefix}/port"))


def test_a_protected_write_can_be_tried_before_it_has_its_comment_and_approvals(store, prefix):
    store.protect(f"{prefix}/money", 2, comment_required=True)
    request = PutKey(Raw(b"1"), f"{prefix}/money/fee")

    assert [change.key for change in plans.dry_run(store, request).preview.changes] == [request.key]
    assert plans.required_review(store, request, [request.key]) == Protection(2, True)
    assert plans.required_review(store, request, [f"{prefix}/other"]) == Protection()
