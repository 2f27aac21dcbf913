from unittest.mock import Mock

from raftstore.node.driver.intake import Intake
from raftstore.node.driver.messages import Forward
from raftstore.node.tuning import Tuning


def test_a_batch_is_queued_only_up_to_the_bound_and_its_repeat_is_ignored():
    refused = []
    intake = Intake(
        Mock(), Mock(term=1), Tuning(max_pending_bytes=10), lambda _, refusal: refused.append(refusal.id)
    )
    forward = Forward(1, 100, 100, [b"12345"] * 4)

    intake.receive("n2", forward)
    intake.receive("n2", Forward(1, 100, 100, [b"12345"]))
    intake.receive("n2", forward)

    assert [id_ for _, id_, _ in intake.queue] == [100, 101]
    assert refused == [102, 103]
