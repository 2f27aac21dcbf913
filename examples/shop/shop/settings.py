"""The shop has no database and no users. Its settings come from RAFTSTORE_URL, or else from `raft_dev`."""

import secrets

SECRET_KEY = secrets.token_urlsafe(50)  # it signs nothing
DEBUG = True
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
WSGI_APPLICATION = "shop.wsgi.application"

# cluster_admin brings the raft_* commands and the template tag. Reading settings works without it.
INSTALLED_APPS = ["cluster_admin", "shop"]
MIDDLEWARE = ["raftstore.config.ConfigMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}
