"""A Celery application whose broker and results are files, and which reads a setting before it forks."""

import os

from celery import Celery
from shop.config import shop

from raftstore.config import pinned

FOLDER = os.environ["BROKER_FOLDER"]
app = Celery("worker", broker="filesystem://", backend=f"file://{FOLDER}/results")
app.conf.broker_transport_options = {
    "data_folder_in": f"{FOLDER}/queue",
    "data_folder_out": f"{FOLDER}/queue",
    "control_folder": f"{FOLDER}/control",
    "polling_interval": 0.02,
}
assert shop.page_size


@app.task(name="banner")
@pinned()
def banner():
    return os.getpid(), shop.banner
