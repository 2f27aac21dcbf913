"""A cluster that 0.1.0 made comes to run with --peers, even before its last node is upgraded."""

import shutil

from tests.cluster.harness import ROOT, wait_until
from tests.full.test_upgrade import cluster, make_leader  # noqa: F401


def start_with_peers(node):
    peers = ",".join(each.peer for each in node.cluster.nodes)
    node.checkout = ROOT
    node.start(*node.options, "--peers", peers, env={"RAFTSTORE_SECRET": node.cluster.secret})


def test_a_wiped_node_rejoins_beside_the_earlier_release_and_sends_it_nothing_new(cluster):  # noqa: F811
    first, second, old = cluster.nodes
    revision = cluster.client().put("kept", 1).revision
    for node in (first, second):
        assert node.stop() == 0
        start_with_peers(node)
        cluster.heal()
    make_leader(old)

    first.kill()
    shutil.rmtree(first.data_dir)
    start_with_peers(first)
    wait_until(lambda: "runs an earlier release. Upgrade it." in first.log, "the reason")
    assert second.http.post("transfer", json={"name": second.name}).is_success

    assert cluster.heal().client().cluster().cluster_version == 1
    assert "cannot be read" not in old.log
    assert old.stop() == 0
    start_with_peers(old)
    wait_until(lambda: cluster.heal().client().cluster().cluster_version == 2, "the version to rise")
    assert first.client().get("kept", consistency="local").revision == revision
