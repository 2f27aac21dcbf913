"""Puts the pages into an admin site."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import URLPattern

from cluster_admin import models
from cluster_admin.gate import Gate, HostGate

FOR_READERS = (models.Cluster, models.Key, models.History, models.Pending, models.Schema)
FOR_ADMINISTRATORS = (models.Token, models.Account, models.Audit)
SECTIONS = (*FOR_READERS, *FOR_ADMINISTRATORS)


class SectionAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Only its entry in the index is Django's. The stock views would save through the ORM."""

    gate: Gate

    def get_urls(self) -> list[URLPattern]:
        from cluster_admin.pages.routes import urls_of  # every command of a project loads this module

        return urls_of(self)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        rights = self.gate.rights(request)
        return rights.admin or (self.model in FOR_READERS and bool(rights.readable))

    def has_add_permission(self, request: HttpRequest) -> bool:
        rights = self.gate.rights(request)
        return bool(rights.writable) if self.model is models.Key else rights.admin

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        is_record = self.model in (models.Cluster, models.History, models.Pending, models.Audit)
        return not is_record and self.has_add_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_change_permission(request)


def register(site: admin.AdminSite, gate: Gate | None = None) -> None:
    """A project with an admin site of its own calls this."""
    site.register(SECTIONS, SectionAdmin, gate=gate or HostGate())


register(admin.site)
