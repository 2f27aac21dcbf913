from raftstore.raft.messages import Appended
from tests.raft.script import Script, led, said


def test_a_read_on_any_node_gets_the_leaders_commit_index():
    script, a, b, _ = led()
    script.propose(a)
    a.read(7)
    b.read(8)
    script.settle()

    assert (a.confirmed_reads, b.confirmed_reads) == ([(7, 2)], [(8, 2)])


def test_a_deposed_leader_confirms_no_read():
    script, a, b, _ = led()
    script.split("bc")
    script.campaign(b)
    a.read(1)
    script.settle()
    assert (a.role_name, a.confirmed_reads) == ("leader", [])

    script.heal()
    script.heartbeat(a)
    assert (a.role_name, a.confirmed_reads) == ("follower", [])


def test_a_reply_to_a_heartbeat_from_before_the_read_does_not_confirm_it():
    _, a, _, _ = led()
    earlier_round = a.role.round
    a.read(1)
    said(a)
    a.step("b", Appended(1, 1, 1, earlier_round))
    said(a)

    assert a.confirmed_reads == []


def test_a_new_leader_confirms_no_read_before_its_first_commit():
    script = Script(logs={"a": [1], "b": [1], "c": [1]})
    a, b, c = script
    script.campaign(a, until=lambda: script.leaders)
    script.slow_disks = {b, c}
    a.read(1)
    script.settle()
    assert a.confirmed_reads == []

    script.slow_disks = set()
    script.settle()
    assert a.confirmed_reads == [(1, 2)]
