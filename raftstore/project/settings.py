"""A node's settings. Those that depend on its data directory are set by `raftstore.project.serving`."""

import secrets

DEBUG = False
# Signs nothing that outlives this process: a serving node derives its key from the cluster secret.
SECRET_KEY = secrets.token_urlsafe(50)
ROOT_URLCONF = "raftstore.project.urls"
USE_TZ = True
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "raftstore.project",
    "cluster_admin",
]
