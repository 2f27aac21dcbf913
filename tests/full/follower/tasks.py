"""A Celery worker that queues a task for each line of its input. The task prints the report."""

import json
import os
import sys
import threading

from celery import Celery
from celery.signals import worker_ready
from counting import report

from raftstore.config import pinned

# The broker that keeps its queue in files can read one before it is written.
app = Celery("tasks", broker="memory://", broker_transport_options={"polling_interval": 0.01})
PARENT = os.getpid()


@app.task
@pinned()
def print_report():
    assert os.getpid() != PARENT
    os.write(1, f"{json.dumps(report())}\n".encode())


@worker_ready.connect
def take_requests(**_):
    threading.Thread(target=lambda: [print_report.delay() for _ in sys.stdin], daemon=True).start()
