from datetime import UTC, datetime, timedelta

import pytest

from cluster_admin.pages.routes import PAGES
from raftstore.model import requests

MARKUP = "<script>alert(1)</script>"


def values(store, prefix):
    return {item.key.removeprefix(f"{prefix}/"): item.value for item in store.list(prefix).items}


def test_pages_of_a_folder_hold_each_key_and_unset_setting_once(admin, store, prefix):
    store.txn({f"{prefix}/k{n:03}": n for n in range(110)} | {f"{prefix}/sub/a": 1, f"{prefix}2/other": 1})
    for name in ("k049x", "unset/deep", "z"):
        store.set_schema(
            f"{prefix}/{name}", {"x-raftstore-declared": True, "default": 7, "description": "Help"}
        )

    pages = [admin.open("key/", prefix=prefix)]
    pages += [pages[-1].follow("Next page »")]
    pages += [pages[-1].follow("Next page »")]

    names = [
        name for page in pages for name, url in page.links if f"={prefix}%2F" in url and "after" not in url
    ]
    assert names == sorted([*(f"k{n:03}" for n in range(110)), "k049x", "sub/", "unset/", "z"])
    assert "z Help not set Default: 7" in pages[-1]
    assert "Next page" not in pages[-1]


def test_search_looks_through_every_level(admin, store, prefix):
    store.txn({f"{prefix}/mail/Timeout": 1, f"{prefix}/size": 2})

    found = admin.open("key/", prefix=prefix).press("Search", q="timeo")

    assert "mail/Timeout" in found
    assert "size" not in found


def test_deleting_a_prefix_takes_only_what_was_previewed(admin, store, prefix):
    store.txn({f"{prefix}/test/a": 1, f"{prefix}/test2": 2})
    preview = admin.open("key/", prefix=f"{prefix}/test").follow("Delete this prefix")
    store.put(f"{prefix}/test/late", 3)

    again = preview.press("Delete")
    assert "not applied" in again
    assert "Delete 2 keys?" in again
    again.press("Delete")

    assert values(store, prefix) == {"test2": 2}


def test_ticked_keys_are_deleted_together(admin, store, prefix):
    store.txn({f"{prefix}/{name}": 1 for name in "abc"})
    listed = admin.open("key/", prefix=prefix)
    assert "Tick the keys" in listed.press("Delete ticked")

    listed.press("Delete ticked", key=[f"{prefix}/a", f"{prefix}/c"]).press("Delete")

    assert values(store, prefix) == {"b": 1}


def test_history_is_filtered_by_key_prefix_and_author(admin, store, shared_cluster, prefix):
    store.txn({f"{prefix}/a": {"keep": 0, "size": 1}, f"{prefix}2/b": "neighbour"})
    form = admin.open("key/change/", key=f"{prefix}/a")
    form.press("Review", k0_value='{"keep": 0, "size": 2}').press("Save", comment="By hand")

    feed = admin.open("history/", prefix=prefix)
    mine = feed.press("Filter", author=shared_cluster.username)

    assert '"keep": 0, − "size": 1 + "size": 2' in feed
    assert "neighbour" not in feed
    assert (feed.text.count("Revision"), mine.text.count("Revision")) == (2, 1)
    assert "By hand" in mine
    assert "neighbour" in feed.press("Filter", key=f"{prefix}2/b")
    assert "empty, '.' or '..' segment" in feed.press("Filter", key="a//b")


def test_undo_is_previewed_and_refused_after_a_later_change(admin, store, prefix):
    store.put(key := f"{prefix}/a", 1)
    revision = store.put(key, 2).revision

    preview = admin.open("history/", key=key).follow("Undo")
    assert "2 → 1" in preview
    preview.press("Undo")
    assert store.get(key).value == 1

    assert "not applied" in admin.open("history/undo/", revision=revision).press("Undo")


def test_a_prefix_is_put_back_as_previewed(admin, store, prefix):
    then = store.txn({f"{prefix}/a": 1, f"{prefix}/gone": 1})
    store.txn({f"{prefix}/a": 2, f"{prefix}/new": 1}, [f"{prefix}/gone"])
    preview = admin.open("history/restore/", prefix=prefix, revision=then)
    assert f"changed {prefix}/a 2 → 1 added {prefix}/gone 1 deleted {prefix}/new 1" in preview
    store.put(f"{prefix}/a", 3)

    again = preview.press("Put back")
    assert "not applied" in again
    assert "3 → 1" in again
    again.press("Put back")

    assert values(store, prefix) == {"a": 1, "gone": 1}


@pytest.mark.parametrize(("button", "expected"), [("Take back now", "usual"), ("Make permanent", "sale")])
def test_a_temporary_change_is_ended(admin, store, prefix, button, expected):
    store.put(prefix, "usual")
    store.put(prefix, "sale", ttl=600)

    assert "No temporary change" in admin.open("pending/", prefix=prefix).press(button)
    assert (store.get(prefix).value, store.get(prefix).expires_at) == (expected, None)


def test_a_scheduled_change_is_cancelled(admin, store, prefix):
    store.schedule(prefix, 1, datetime.now(UTC) + timedelta(days=1))

    admin.open("pending/", prefix=prefix).press("Cancel change")

    assert store.call(requests.ListScheduled(prefix)).items == []


def upload(admin, name, content, **options):
    return admin.open("key/import/").press("Preview", files={"file": (name, content)}, **options)


def test_an_import_is_previewed_and_becomes_one_revision(admin, store, prefix):
    store.txn({f"{prefix}/same": 1, f"{prefix}/stale": 1})
    content = b"\xef\xbb\xbfsame: 1\r\ncountry: NO\r\npassword: hidden-value"

    preview = upload(admin, "shop.yaml", content, prefix=prefix, prune="on", secret_globs="pass*")

    assert "2 to add, 0 to change, 1 to delete and 1 unchanged" in preview
    assert "hidden-value" not in preview.html
    assert values(store, prefix) == {"same": 1, "stale": 1}
    assert "Imported" in preview.press("Import")
    assert "Imported" in preview.press("Import")
    assert values(store, prefix) == {"same": 1, "country": "NO", "password": "hidden-value"}
    assert len({change.revision for change in store.history(prefix=prefix)}) == 2


def test_an_import_is_previewed_again_if_its_keys_changed(admin, store, prefix):
    preview = upload(admin, "a.json", b'{"a": 1}', prefix=prefix)
    store.put(f"{prefix}/a", 5)

    again = preview.press("Import")

    assert "nothing was imported" in again
    assert "5 → 1" in again
    again.press("Import")
    assert values(store, prefix) == {"a": 1}


def test_a_bad_file_is_refused_with_its_cause(admin):
    assert "twice" in upload(admin, "a.json", b'{"a": 1, "a": 2}')
    assert "Use raft_config import" in upload(admin, "a.json", b" " * 7_000_000)


def test_an_export_imports_back_unchanged(admin, store, prefix):
    store.txn({f"{prefix}/a": {"b": "007"}, f"{prefix}/n": 9007199254740993})

    file = admin.open("key/", prefix=prefix).follow("Export").press("Download", format="yaml").response

    assert file.headers["Content-Disposition"] == f'attachment; filename="{prefix}.yaml"'
    assert "already matches" in upload(admin, "a.yaml", file.content, prefix=prefix)


def test_a_schema_is_added_changed_and_deleted(admin, store, prefix):
    store.put(f"{prefix}/a", 5)
    form = admin.open("schema/add/")
    refused = form.press("Save", prefix=prefix, schema='{"type": "string"}')
    assert f"broken by the value of '{prefix}/a'" in refused

    refused.press("Save", schema='{"type": "integer"}')
    assert "has another schema" in form.press("Save", prefix=prefix, schema="true")
    page = admin.open("schema/", q=prefix).follow(prefix)
    store.set_schema(prefix, {"maximum": 9})
    conflict = page.press("Save", schema='{"minimum": 1}')
    assert '{"maximum":9}' in conflict
    conflict.press("Save")
    assert store.call(requests.GetSchema(prefix)).schema == {"minimum": 1}

    page.follow("Delete").press("Delete")
    assert "No schemas here" in admin.open("schema/", q=prefix)


def test_markup_is_shown_as_text(admin, store, prefix):
    name = MARKUP.replace("/", "")
    store.set_schema(key := f"{prefix}/{MARKUP}", {"description": MARKUP, "default": MARKUP}, comment=MARKUP)
    store.put(key, MARKUP, comment=MARKUP, ttl=600)
    store.call(requests.CreateToken(f"{name}{prefix}", read=(key,)))

    pages = [
        admin.open(path, prefix=prefix, q="alert") for path in ("key/", "history/", "pending/", "schema/")
    ]
    pages += [admin.open(path, key=key) for path in ("key/change/", "key/delete/", "token/", "audit/", "../")]

    assert [page for page in pages if "<script>alert" not in page or "<script>alert" in page.html] == []


@pytest.mark.parametrize("path", [f"{model}/{name}/" for model in PAGES for name in PAGES[model]])
def test_nonsense_is_never_a_server_error(admin, path):
    path = path.removesuffix("changelist/")
    names = ("key", "prefix", "name", "revision", "after", "guard", "id", "content", "k0-key", "format")
    nonsense = dict.fromkeys(names, "\0//²")
    token = admin.open("schema/add/").fields("Save")["csrfmiddlewaretoken"]

    replies = [admin.http.get(path), admin.http.get(path, params=nonsense)]
    replies.append(admin.http.post(path, params=nonsense, data=nonsense | {"csrfmiddlewaretoken": token}))

    assert max(reply.status_code for reply in replies) < 500
    assert admin.http.post(path).status_code == 403
