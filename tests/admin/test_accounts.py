import io
import re
from unittest import mock

import pytest
from django.core.management import CommandError, call_command

from raftstore.model import requests
from raftstore.model.errors import Forbidden, Unauthenticated
from raftstore.project.throttle import FORGET_AFTER_S, FREE_ATTEMPTS, FREE_SHARED_ATTEMPTS, LoginThrottle
from tests.admin.visitor import PASSWORD, Visitor

NEW_PASSWORD = "a long second password"


def is_in(visitor):
    return visitor.open("../").url.path == "/admin/"


def test_the_root_leads_to_a_login_that_stays_on_this_site(shared_cluster, admin):
    page = Visitor(shared_cluster.nodes[0].url).open(shared_cluster.nodes[0].url)
    assert page.url.path == "/admin/login/"
    assert "script-src 'self';" in page.response.headers["Content-Security-Policy"]
    assert "unsafe" not in page.response.headers["Content-Security-Policy"]

    reply = admin.http.get("../login/", params={"next": "//elsewhere.invalid/"}, follow_redirects=False)
    assert reply.headers["Location"] == "/admin/"


@pytest.mark.parametrize("ending", ["logout", "own password", "set password", "deactivation"])
def test_a_session_works_on_every_node_and_ends_on_all(shared_cluster, admin, person, prefix, ending):
    copies = [person.at(node) for node in shared_cluster.nodes]
    assert all(map(is_in, copies))
    twice = {"password": NEW_PASSWORD, "password_again": NEW_PASSWORD}

    if ending == "logout":
        person.open("../").press("Log out")
    elif ending == "own password":
        person.open("../password_change/").press("Save", old_password=PASSWORD, **twice)
    elif ending == "set password":
        admin.open("account/").follow(prefix).follow("Set password").press("Save", **twice)
    else:
        admin.open("account/").follow(prefix).press("Save", active=None)

    assert not any(map(is_in, copies))
    assert is_in(person) == (ending == "own password")


def test_a_user_has_only_their_prefixes(person, store, prefix):
    store.call(requests.UpdateUser(prefix, read=(f"{prefix}/r",), write=(f"{prefix}/w",)))
    store.txn({f"{prefix}/{name}/k": f"value of {name}" for name in ("r", "w", "w2")})

    folders = [name for name, _ in person.open("key/", prefix=prefix).links if name.endswith("/")]
    assert folders == ["r/", "w/"]
    assert "value of w2" not in person.open("history/")
    assert "Review" not in person.open("key/change/", key=f"{prefix}/r/k").buttons
    assert "Tokens" not in person.open("../")
    for path in ("key/change/", "token/", "account/add/", "audit/", "schema/add/", "cluster/remove/"):
        assert person.open(path, key=f"{prefix}/w2/k").status == 403

    review = person.open("key/change/", key=f"{prefix}/w/k").press("Review", k0_value="mine")
    assert "may not write" in person.open("key/change/", key=f"{prefix}/w/k").press(
        "Review", k0_key=f"{prefix}/r/k", k0_value="mine"
    )
    assert "Saved" in review.press("Save")


def test_a_user_is_added_and_deleted(admin, store, prefix):
    form = admin.open("account/add/")
    assert "do not match" in form.press("Save", name=prefix, password=PASSWORD, password_again="other")
    common = form.press("Save", name=prefix, password="password", password_again="password")
    assert "Password: This password is too common" in common

    listed = form.press(
        "Save", name=prefix, password=PASSWORD, password_again=PASSWORD, read="/", write="a/\n\nb"
    )
    assert f"{prefix} read everything; write a, b" in listed
    assert f"{prefix} read everything; write a, b" in listed.follow(prefix).press("Save")

    listed.follow(prefix).follow("Delete").press("Delete")
    assert prefix not in [user.name for user in store.call(requests.ListUsers()).items]


def test_administrators_cannot_lock_themselves_out(admin, shared_cluster):
    own = admin.open("account/change/", name=shared_cluster.username)

    assert "lock you out" in own.press("Save", admin=None)
    assert "lock you out" in own.follow("Delete")


def test_a_token_is_shown_once_and_revoked(admin, shared_cluster, prefix):
    [token] = re.findall(
        r"rst\S{20,}", admin.open("token/add/").press("Create", name=prefix, write=prefix).text
    )
    client = shared_cluster.client(token)

    client.put(prefix, 1)
    with pytest.raises(Forbidden):
        client.put(f"{prefix}2", 1)
    assert token not in admin.open("token/").html

    admin.open("token/delete/", name=prefix).press("Revoke")
    with pytest.raises(Unauthenticated):
        client.get(prefix)


def test_repeated_failed_logins_have_to_wait(shared_cluster, prefix):
    form = Visitor(shared_cluster.nodes[1].url).open("../login/")

    pages = (form.press("Log in", username=prefix, password="wrong") for _ in range(2 * FREE_ATTEMPTS))

    assert "Too many failed logins" in next(page for page in pages if page.status == 429)


def test_the_wait_doubles_and_holds_up_nobody_else():
    now_s = 0
    throttle, waits_s = LoginThrottle(lambda: now_s), []
    for _ in range(FREE_ATTEMPTS + 6):
        waits_s.append(throttle.admit("a", "here"))
        now_s += waits_s[-1]
        assert not waits_s[-1] or throttle.admit("a", "here") == 0

    assert waits_s == [0] * FREE_ATTEMPTS + [5, 10, 20, 40, 60, 60]
    assert throttle.admit("a", "there") == throttle.admit("b", "here") == 0
    now_s += FORGET_AFTER_S
    assert throttle.admit("a", "here") == throttle.admit("a", "here") == 0


def test_many_names_from_one_address_wait_too_unless_they_succeed():
    throttle = LoginThrottle(lambda: 0)
    for number in range(FREE_SHARED_ATTEMPTS):
        throttle.admit(f"guess{number}", "guesser")
        throttle.admit(f"user{number}", "office")
        throttle.forgive(f"user{number}", "office")

    assert throttle.admit("next", "guesser") > 0
    assert throttle.admit("next", "office") == 0


def test_djangos_account_commands_work_against_the_cluster(shared_cluster, prefix):
    node = shared_cluster.nodes[2]
    with mock.patch.dict("os.environ", shared_cluster.env, DJANGO_SUPERUSER_PASSWORD=PASSWORD):
        call_command("createsuperuser", "--noinput", "--username", prefix)
        with pytest.raises(CommandError, match="already a user"):
            call_command("createsuperuser", "--noinput", "--username", prefix)
    with mock.patch("sys.stdin", io.StringIO(f"{NEW_PASSWORD}\n")):
        call_command("changepassword", prefix, "--data-dir", node.data_dir)

    assert "password is wrong" in Visitor(node.url).log_in(prefix, PASSWORD)
    assert "Tokens" in Visitor(node.url).log_in(prefix, NEW_PASSWORD)
