"""A node's settings. Those that depend on its data directory are set by `raftstore.project.serving`."""

import secrets

from raftstore.model.limits import MAX_BODY_BYTES

DEBUG = False
# This project's commands exist to reach a cluster, also when a test calls them.
RAFTSTORE_OFFLINE = False
# Signs nothing: a serving node derives its key from the cluster secret.
SECRET_KEY = secrets.token_urlsafe(50)
# A node builds no link from the Host header, and cannot know the names of the proxies in front of it.
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "raftstore.project.urls"
APPEND_SLASH = False
# Without it the node has no pages, and no session counts: not even one from a node that has them.
NODE_HAS_ADMIN = True
USE_TZ = True
TIME_ZONE = "UTC"
# What a command's --data-dir opens.
RAFTSTORE_OPERATOR_STORE = "raftstore.node.peers.operator.OperatorStore"

INSTALLED_APPS = [
    "raftstore.project",
    "cluster_admin",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "raftstore.project.middleware.api_or_admin",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "raftstore.project.users.UserMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# A node has no database of Django's, and a signed cookie works on every node.
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
SESSION_COOKIE_AGE = 12 * 3600
CSRF_FAILURE_VIEW = "raftstore.project.error_pages.csrf_failure"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
DATA_UPLOAD_MAX_MEMORY_SIZE = FILE_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES

# As a node with TLS runs. `serving` relaxes them for plain HTTP.
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
SECURE_HSTS_SECONDS = 30 * 86_400
# HSTS for subdomains, and preloading, bind other sites. That is for the domain's owner to decide.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

REST_FRAMEWORK = {"UNAUTHENTICATED_USER": None}
SPECTACULAR_SETTINGS = {
    "ENABLE_DJANGO_DEPLOY_CHECK": False,  # it would describe the views; `api.openapi` describes the requests
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "TITLE": "raftstore",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"raftstore": {"level": "INFO"}, "django": {"handlers": [], "level": "ERROR"}},
}
