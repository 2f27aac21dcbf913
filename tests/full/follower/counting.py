"""A whole Django project that reads a setting at import, and reports what each process has seen."""

import os
import time

import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.dispatch import receiver
from django.http import JsonResponse
from django.urls import path

from raftstore.config import Config, config_changed, status

settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["raftstore.config.ConfigMiddleware"] if os.environ["PINS"] else [],
)
django.setup()


class Counters(Config, prefix=os.environ["PREFIX"]):
    first: int = 0
    second: int = 0


counters, heard = Counters(), []
assert counters.first == 0


@receiver(config_changed)
def remember(**_):
    heard.append(counters.first)


def report():
    first = counters.first
    time.sleep(0.002)  # for a change to fall between the reads, and for another worker to get a request
    return {"pid": os.getpid(), "read": [first, counters.second], "heard": heard}


urlpatterns = [
    path("", lambda request: JsonResponse(report())),
    path("error", lambda request: JsonResponse({"error": status().error})),
]
application, asgi = get_wsgi_application(), get_asgi_application()
