from django.http import HttpResponse
from django.urls import include, path, re_path
from django.views.generic import RedirectView

from raftstore.model.requests import API_ROOT
from raftstore.project import error_pages
from raftstore.project.site import site

urlpatterns = [
    path(API_ROOT.removeprefix("/"), include("raftstore.project.api")),
    re_path("^api(?:/|/v1)?$", RedirectView.as_view(url=API_ROOT)),
    path("admin/", site.urls),
    re_path("^(?:admin)?$", RedirectView.as_view(pattern_name="admin:index")),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
]
handler400, handler404, handler500 = error_pages.bad_request, error_pages.not_found, error_pages.server_error
