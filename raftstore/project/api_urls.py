"""The URLconf for requests under the API's root. `api_or_admin` selects it."""

from django.urls import include, path, re_path

from raftstore.model.api.base import API_ROOT
from raftstore.project import urls
from raftstore.project.api import DescriptionView, DocsView, EndpointView, IndexView
from raftstore.server import http

_API = [
    path("", IndexView.as_view(), name="api-index"),
    path("openapi.json", DescriptionView.as_view(), name="openapi"),
    path("docs", DocsView.as_view(), name="api-docs"),
    *(
        re_path(f"^{stem}" + ("" if stem.endswith("/") else "$"), EndpointView.as_view(stem=stem))
        for stem in http.ENDPOINTS
    ),
    re_path("", EndpointView.as_view()),
]
urlpatterns = [path(API_ROOT.removeprefix("/"), include(_API)), *urls.urlpatterns]
handler400, handler404, handler500 = urls.handler400, urls.handler404, urls.handler500
