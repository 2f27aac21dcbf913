"""A node's own middleware: the Content-Security-Policy of its pages, and the routing of its API."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse

from raftstore.model.api.base import API_ROOT

Handler = Callable[[HttpRequest], HttpResponse]
STRICT = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; font-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
ADMIN_POLICY = f"{STRICT}; style-src 'self'; img-src 'self'"
# Swagger UI and the browsable API style themselves inline. Their scripts are files.
API_POLICY = f"{STRICT}; style-src 'self' 'unsafe-inline'; img-src 'self' data:"


def api_or_admin(get_response: Handler) -> Handler:
    """The API has a URLconf of its own, so that Django REST framework loads with the first request for it.

    It takes much memory, and a node that only serves applications never needs it: their calls skip Django.
    """

    def middleware(request: Any) -> HttpResponse:
        if is_api := request.path_info.startswith(API_ROOT):
            request.urlconf = "raftstore.project.api_urls"
        response = get_response(request)
        response["Content-Security-Policy"] = API_POLICY if is_api else ADMIN_POLICY
        return response

    return middleware
