from django.urls import include, path

from raftstore.model.requests import API_ROOT

urlpatterns = [
    path(API_ROOT.removeprefix("/"), include("cluster_admin.api")),
]
