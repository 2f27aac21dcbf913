"""Each flow once, in Chromium. `tests/admin` has their variations, over plain HTTP."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from raftstore.model import requests
from tests.admin.host import Host
from tests.admin.host_project import PASSWORD
from tests.browser.tab import Tab

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def context(browser, shared_cluster):
    context = browser.new_context()
    tab = Tab(context, shared_cluster.nodes[0].url)
    tab.log_in(shared_cluster.username, shared_cluster.password)
    tab.page.close()
    return context


@pytest.fixture
def tab(context, shared_cluster):
    tab = Tab(context, shared_cluster.nodes[1].url)
    yield tab
    tab.page.close()
    assert tab.complaints == []


def test_a_key_is_added_by_keyboard_alone(tab, store, prefix):
    keyboard = tab.page.keyboard

    def tab_to(control):
        for _ in range(50):
            if control.evaluate("control => control === document.activeElement"):
                return
            keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {control}")

    def enter():
        with tab.page.expect_navigation():
            keyboard.press("Enter")

    tab.open("key/add/", prefix=prefix)
    keyboard.type(f"ключ 100%?#{MARKUP}")
    enter()
    tab_to(tab.page.get_by_text("Skip to main content"))
    enter()
    tab_to(tab.field("Type"))
    keyboard.type("N")
    keyboard.press("Tab")
    keyboard.type("9007199254740993")
    tab_to(tab.page.get_by_role("button", name="Review"))
    enter()
    tab.check_accessibility()
    tab_to(tab.field("Comment"))
    keyboard.type(MARKUP)
    enter()

    tab.sees(f"Saved “{prefix}/ключ 100%?#{MARKUP}”")
    assert store.get(f"{prefix}/ключ 100%?#{MARKUP}").value == 9007199254740993


def test_text_of_several_lines_survives_the_browser(tab, store, prefix):
    revision = store.put(prefix, "\none\n\ttwo \n").revision
    tab.open("key/change/", key=prefix)
    tab.press("Review")
    tab.sees("Nothing was changed")

    tab.open("key/change/", key=prefix)
    tab.fill("Value", "\none\n\tthree \n")
    tab.press("Review")
    with tab.page.expect_navigation():
        tab.page.get_by_role("button", name="Save").dblclick()

    assert [change.value for change in store.history(prefix, since=str(revision + 1))] == [
        "\none\n\tthree \n"
    ]


def test_typed_forms_and_a_flag_are_saved_as_one_revision(tab, store, prefix):
    schemas = {
        "big": {"type": "integer", "minimum": 0, "default": 1},
        "flag": {"x-raftstore-flag": True, "default": False},
        "open": {"type": "boolean", "default": True},
        "theme": {"enum": ["light", "dark"], "default": "light", "description": "Colours"},
    }
    for name, schema in schemas.items():
        store.set_schema(f"{prefix}/{name}", schema | {"x-raftstore-declared": True})
    tab.open("key/", prefix=prefix)
    tab.sees("Colours")
    tab.press("Change together")

    tab.page.locator("#id_k0-value").fill("9007199254740993")
    expect(tab.field("Percent")).to_be_hidden()
    tab.page.get_by_label("On for some").check()
    tab.fill("Percent", "25")
    tab.page.get_by_label("On", exact=True).uncheck()
    tab.page.locator("#id_k3-value").select_option(label="dark")
    tab.check_accessibility()
    tab.press("Review")
    tab.press("Save")

    items = store.list(prefix).items
    assert [item.value for item in items] == [9007199254740993, {"percent": 25}, False, "dark"]
    assert len({item.revision for item in items}) == 1


def test_a_conflict_keeps_what_was_typed_and_the_history_undoes_it(tab, store, prefix):
    tab.open("key/change/", key=prefix)
    tab.fill("Value", "mine")
    store.put(prefix, "theirs")
    tab.press("Review")

    tab.sees('"theirs" → "mine"')
    expect(tab.field("Value")).to_have_value("mine")
    tab.check_accessibility()
    tab.press("Review")
    tab.press("Save")
    tab.open("history/", key=prefix)
    tab.follow(f"Undo revision {store.get(prefix).revision}")
    tab.press("Undo")

    assert store.get(prefix).value == "theirs"


def test_a_change_for_a_while_later_on_is_cancelled(tab, store, prefix):
    tab.open("key/change/", key=prefix)
    tab.press("Review")
    tab.fill("Only for", "30")
    tab.fill("Not before", f"{datetime.now(UTC).year + 1}-06-01T09:00")
    tab.press("Save")
    assert store.call(requests.ListScheduled(prefix)).items[0].ttl == 1800

    tab.open("pending/", prefix=prefix)
    tab.press("Cancel change")

    tab.sees("No change is scheduled")


def test_a_file_is_imported_searched_and_exported(tab, prefix):
    tab.open("key/import/", prefix=prefix)
    tab.field("File").set_input_files(
        {"name": "a.yaml", "mimeType": "text/plain", "buffer": b"mail: {at: 12:30}"}
    )
    tab.press("Preview")
    tab.sees("1 to add")
    tab.press("Import")
    tab.page.get_by_role("main").get_by_role("searchbox").fill("AT")
    tab.press("Search")
    tab.sees('"12:30"')
    tab.follow("Export")

    with tab.page.expect_download() as download:
        tab.page.get_by_role("button", name="Download").click()

    assert '"/mail/at": "12:30"' in download.value.path().read_text()


def test_a_schema_a_token_and_a_user_are_added(tab, shared_cluster, store, prefix):
    tab.open("schema/add/")
    tab.fill("Prefix", prefix)
    tab.fill("Schema", '{"type": "integer"}')
    tab.press("Save")
    tab.open("account/add/")
    tab.fill("Username", f"{prefix}{MARKUP}")
    tab.fill("Password", PASSWORD)
    tab.fill("Password again", PASSWORD)
    tab.press("Save")
    tab.sees(f"{prefix}{MARKUP}")
    tab.open("token/add/")
    tab.fill("Name", prefix)
    tab.fill("May read", prefix)

    with tab.page.expect_navigation():
        tab.page.get_by_role("button", name="Create").dblclick()

    client = shared_cluster.client(tab.page.locator("#secret").inner_text())
    assert client.call(requests.GetSchema(prefix)).schema == {"type": "integer"}


@pytest.mark.parametrize(
    ("scheme", "width", "paths"),
    [
        ("light", 1280, "../ ./ cluster/ history/ pending/ schema/ token/add/"),
        ("dark", 375, "cluster/ key/ key/change/ history/restore/ token/"),
    ],
    ids=["light and wide", "dark on a phone"],
)
def test_pages_pass_axe(tab, store, prefix, scheme, width, paths):
    revision = store.txn({f"{prefix}/{'long' * 50}": MARKUP * 20, f"{prefix}/folder/a": {"a": 1, "b": 2}})
    store.put(f"{prefix}/folder/a", {"a": 1, "b": 3}, ttl=600, comment=MARKUP)
    store.put(f"{prefix}/secret", "hidden", secret=True)
    tab.page.emulate_media(color_scheme=scheme)
    tab.page.set_viewport_size({"width": width, "height": 800})

    for path in paths.split():
        tab.open(path, prefix=prefix, revision=revision)
        tab.check_accessibility()


def test_the_apis_own_pages_work_under_the_policy(tab):
    tab.page.goto(f"{tab.url}/api/v1/docs")
    expect(tab.page.get_by_text("/txn").first).to_be_visible()

    tab.page.goto(f"{tab.url}/api/v1/me")
    expect(tab.page.locator(".response-info")).to_contain_text("user:")


def test_a_host_project_has_the_same_pages_under_its_own_login(
    browser, shared_cluster, store, prefix, tmp_path
):
    with Host(tmp_path) as host, browser.new_context() as context:
        host.set(
            RAFTSTORE_URL=shared_cluster.env["RAFTSTORE_URL"], RAFTSTORE_ADMIN_TOKEN=shared_cluster.token
        )
        tab = Tab(context, host.url)
        tab.log_in("editors", PASSWORD)
        tab.follow("Cluster")
        tab.sees("survives")
        tab.open("key/change/", key=prefix)
        tab.fill("Value", "from the host")
        tab.press("Review")
        tab.press("Save")

    assert next(store.history(prefix)).on_behalf_of == "editors"
