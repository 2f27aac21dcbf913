"""The pages' addresses. A key or a name travels in the query, where no character is special to a proxy."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.views.decorators.debug import sensitive_post_parameters

from cluster_admin.pages import accounts, cluster, editing, files, history, keys, pending, schemas
from cluster_admin.pages.page_request import PageRequest
from raftstore.model.errors import StoreError

Page = Callable[[PageRequest], HttpResponse]
# By model. Django's index looks for the names `changelist` and `add`.
PAGES: dict[str, dict[str, Page]] = {
    "cluster": {
        "changelist": cluster.dashboard,
        "live": cluster.live,
        "transfer": cluster.transfer,
        "remove": cluster.remove,
    },
    "key": {
        "changelist": keys.browse,
        "add": editing.add,
        "change": editing.change,
        "delete": keys.delete,
        "reveal": keys.reveal,
        "import": files.import_file,
        "export": files.export_file,
    },
    "history": {"changelist": history.feed, "undo": history.undo, "restore": history.restore},
    "pending": {"changelist": pending.overview},
    "schema": {
        "changelist": schemas.overview,
        "add": schemas.edit,
        "change": schemas.edit,
        "delete": schemas.delete,
    },
    "token": {"changelist": accounts.tokens, "add": accounts.add_token, "delete": accounts.revoke_token},
    "account": {
        "changelist": accounts.users,
        "add": accounts.add_user,
        "change": accounts.change_user,
        "password": accounts.set_password,
        "delete": accounts.delete_user,
    },
    "audit": {"changelist": history.audit},
}


def urls_of(section: Any) -> list[URLPattern]:
    model = section.opts.model_name
    return [
        path(
            "" if name == "changelist" else f"{name}/",
            section.admin_site.admin_view(_view(section, page)),
            name=f"cluster_admin_{model}_{name}",
        )
        for name, page in PAGES[model].items()
    ]


def _view(section: Any, page: Page) -> Callable[[HttpRequest], HttpResponse]:
    @sensitive_post_parameters()  # Django mails a failed request's form to the project's administrators
    def view(request: HttpRequest) -> HttpResponse:
        visit = PageRequest(request, section.admin_site, section.gate, section.opts)
        try:
            visit.require(section.has_view_permission(request), "see this page")
            return page(visit)
        except StoreError as error:
            return visit.failure_page(error)

    return view
