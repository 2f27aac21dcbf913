from contextlib import ExitStack, suppress

import pytest

from raftstore.model.errors import NotFound
from tests.webhooks.receiver import Receiver


@pytest.fixture
def hook(store, prefix):
    """Makes a receiver with a webhook on the shared cluster, by default for the test's own prefix."""
    with ExitStack() as stack:

        def delete(name):
            with suppress(NotFound):
                store.delete_webhook(name)

        def make(status=204, under=prefix, **options):
            receiver = stack.enter_context(Receiver(status))
            receiver.name = f"{prefix}-{receiver.server_port}"
            receiver.secret = store.set_webhook(receiver.name, receiver.url, prefix=under, **options)
            stack.callback(delete, receiver.name)
            return receiver

        yield make
