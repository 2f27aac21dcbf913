"""A project's own users as authors and reviewers, when they are renamed or lose their permissions."""

import json
import subprocess
import sys

import httpx
import pytest

from raftstore.client import Client
from raftstore.model import requests
from tests.cluster.harness import ROOT, environment, wait_until


class Project:
    def __init__(self, host, prefix):
        self.host, self.prefix = host, prefix

    def edit(self, name, **fields):
        params = {"name": f"{self.prefix}-{name}", "fields": json.dumps(fields)}
        httpx.get(f"{self.host.url}/people", params=params, trust_env=False, timeout=30).raise_for_status()

    def hire(self, name):
        self.edit(name)
        return self.host.visitor(f"{self.prefix}-{name}")

    def propose(self, visitor):
        page = visitor.open("key/change/", key=f"{self.prefix}/k").press("Review", k0_value="new")
        return page.press("Ask for approval").url


@pytest.fixture
def project(host_process, shared_cluster, store, prefix):
    token = store.create_token(f"{prefix}-project", write=[prefix], approve=[prefix])
    host_process.set(
        RAFTSTORE_URL=shared_cluster.env["RAFTSTORE_URL"], RAFTSTORE_ADMIN_TOKEN=token, RAFTSTORE_TOKEN=""
    )
    store.put(f"{prefix}/k", "old")
    store.protect(prefix, 2)
    yield Project(host_process, prefix)
    store.unprotect(prefix)


def test_a_renamed_user_is_still_the_same_person(project, store, prefix):
    ann, bob = project.hire("ann"), project.hire("bob")
    url = project.propose(ann)
    second_tab = bob.open(url)
    bob.open(url).press("Approve")

    for name in ("ann", "bob"):
        project.edit(name, username=f"{prefix}-new-{name}", quietly=True)

    assert "your own proposal" in ann.open(url)
    assert "needs 1 more approval" in second_tab.press("Approve")
    assert store.get(f"{prefix}/k").value == "old"


def test_a_renamed_user_still_owns_their_token(project, store, prefix):
    ann = project.hire("ann")
    with Client(
        store.urls, token=store.create_token(prefix, write=[prefix], owner=f"{prefix}-ann")
    ) as laptop:
        number = laptop.propose(requests.DeleteKey(f"{prefix}/k"))

    project.edit("ann", username=f"{prefix}-someone")

    wait_until(lambda: "your own proposal" in ann.open("proposal/change/", id=number))
    assert "Approve" not in ann.open("proposal/change/", id=number).buttons


@pytest.mark.parametrize(("leaver", "answer"), [("ann", "no longer"), ("bob", "needs 1 more approval")])
def test_each_approval_checks_the_author_and_the_earlier_approvers(project, store, prefix, leaver, answer):
    url = project.propose(project.hire("ann"))
    project.hire("bob").open(url).press("Approve")
    page = project.hire("cat").open(url)

    project.edit(leaver, is_active=False, quietly=True)

    assert answer in page.press("Approve")
    assert store.get(f"{prefix}/k").value == "old"


@pytest.mark.parametrize("change", [{"deleted": True}, {"demoted": True}, {"is_active": False}])
def test_a_proposal_is_outdated_as_soon_as_its_author_loses_permission(project, store, prefix, change):
    project.propose(project.hire("ann"))

    project.edit("ann", **change)

    [item] = wait_until(lambda: [each for each in store.proposals(prefix) if each.state == "outdated"])
    assert item.reason == f"{prefix}-ann no longer has permission."


SAVES = """
import os, pathlib, sys, threading
from tests.admin import host_project
host_project.configure(pathlib.Path(sys.argv[1]))

from django.apps import apps
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import connection
from django.db.models.signals import post_migrate
from django.test.utils import CaptureQueriesContext
from cluster_admin import people
from cluster_admin.backends import HostBackend
from raftstore.client import Unavailable

class Staff(User):
    class Meta:
        proxy, app_label = True, "auth"

people.connect_signals()
asked, user = [], Staff(username="ann", is_staff=True)
HostBackend.recheck_people = lambda *_: asked.append((threading.current_thread(), user.groups.count()))

def rechecks():
    # How many groups each recheck found the user in.
    for thread in threading.enumerate():
        if thread is not threading.main_thread():
            thread.join()
    found, asked[:] = dict(asked), []
    assert threading.main_thread() not in found, "a save waited for the cluster"
    return list(found.values())

def seed(**_):
    Group.objects.create(name="old").delete()

post_migrate.connect(seed, apps.get_app_config("auth"))
call_command("migrate", verbosity=0)
assert rechecks() == [], "it ran in a migration"

user.save()
user.save()
assert rechecks() == [0], "it missed a proxy model"

group = Group.objects.create(name="editors")
user.groups.clear()
user.groups.add(group)
assert rechecks() == [1], "it saw groups that were being replaced"

demoted = Staff.objects.get()
demoted.is_staff = False
demoted.save()
assert rechecks() == [1], "it missed a user who is no longer staff"
Staff.objects.get().save()
assert rechecks() == [], "it ran for a customer"

def recover(_, former_names):
    if outages:
        raise outages.pop()
    told.set()

outages, told, people.RETRY_S = [Unavailable("It is down.")], threading.Event(), 0
HostBackend.recheck_people = recover
people._recheck({})
assert told.wait(30), "it gave up during an outage"

os.environ["RAFTSTORE_OFFLINE"] = "true"
with CaptureQueriesContext(connection) as queries:
    user.save()
assert (len(queries), rechecks()) == (1, []), "it ran in tests"
"""


def test_a_save_never_waits_for_the_cluster_and_tests_and_migrations_do_not_ask_it(tmp_path):
    command, env = [sys.executable, "-c", SAVES, tmp_path], environment(RAFTSTORE_OFFLINE="false")

    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
