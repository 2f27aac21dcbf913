import asyncio
from unittest.mock import Mock

from raftstore.node.peers import wire
from raftstore.node.peers.questions import Peers
from raftstore.raft.membership import Member, Membership


def test_why_a_member_stopped_is_kept_until_it_answers_a_later_question(tmp_path):
    member = Member("id", "n1", True, "http://n1:8001", "n1:9001")
    node = Mock(directory=Mock(path=tmp_path, database=tmp_path), view=Mock(members=Membership((member,))))
    peers, farewells = Peers(node, Mock()), [wire.Farewell("its storage failed")]

    async def answer(*_):
        while farewells:
            node.on_talk(Mock(), member.id, farewells.pop())
        return Mock(wall_ms=0)

    peers.ask = answer
    asyncio.run(peers.reports(wire.AskReport()))
    assert peers.faults == {member.id: "its storage failed"}

    asyncio.run(peers.reports(wire.AskReport()))
    assert peers.faults == {}
