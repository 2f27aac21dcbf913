"""The commands that make a node's directory, where no cluster needs to run."""

import stat

import pytest

from tests.cluster.harness import Cluster, manage_here, refusal

STRONG = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def node(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster.new_node("n1")


@pytest.mark.parametrize("form", [["--json"], []])
def test_init_takes_given_credentials_and_neither_prints_nor_stores_them(node, form):
    given = {f"RAFTSTORE_{name}": name + STRONG for name in ("SECRET", "INIT_TOKEN", "INIT_PASSWORD")}

    done = manage_here("raft_init", *node.options, *form, env=given)

    assert "admin" in done.stdout and STRONG not in done.stdout + done.stderr
    assert stat.S_IMODE(node.data_dir.stat().st_mode) == 0o700
    stored = b"".join(path.read_bytes() for path in node.data_dir.rglob("*") if path.is_file())
    assert [text.encode() in stored for text in given.values()] == [True, False, False]


@pytest.mark.parametrize("variable", ["RAFTSTORE_SECRET", "RAFTSTORE_INIT_TOKEN"])
@pytest.mark.parametrize("weak", ["changeme", "a" * 64])
def test_a_weak_credential_is_refused(node, variable, weak):
    assert f"{variable} is too weak" in refusal("raft_init", *node.options, env={variable: weak})
    assert not node.data_dir.exists()


def test_a_directory_with_other_files_is_left_alone(node):
    node.data_dir.mkdir()
    (download := node.data_dir / "download.partial").write_text("mine")

    assert "is not empty" in refusal("raft_init", *node.options)
    assert "is not empty" in refusal("raft_join", node.peer, *node.options, env={"RAFTSTORE_SECRET": STRONG})
    assert "holds no node" in refusal("raft_recover", "--data-dir", node.data_dir, "--noinput")
    assert list(node.data_dir.iterdir()) == [download]


def test_a_join_that_reaches_nobody_says_so_and_makes_no_node(node):
    said = refusal("raft_join", node.listen, *node.options, env={"RAFTSTORE_SECRET": STRONG})

    assert f"No node answers at the peer address {node.listen}" in said
    assert not (node.data_dir / "node.json").exists()
