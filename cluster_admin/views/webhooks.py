"""Webhooks, each with the result of its last delivery. A URL is typed once, and never shown."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse

from cluster_admin.core.page import PageRequest
from cluster_admin.forms.administration import NewWebhookForm, WebhookForm
from cluster_admin.views.review import Plan, confirm
from raftstore.model import requests


def webhooks(page: PageRequest) -> HttpResponse:
    return page.render("webhooks", "Webhooks", items=page.webhooks())


def add_webhook(page: PageRequest) -> HttpResponse:
    form = page.form(NewWebhookForm, if_version="none")
    return page.form_page("Add webhook", form, partial(_save, page), _list(page))


def replace_webhook(page: PageRequest) -> HttpResponse:
    webhook = page.webhook(page.param("name"))
    form = page.form(
        WebhookForm,
        format=webhook.format,
        prefix=webhook.prefix,
        audit=webhook.audit,
        if_version=webhook.version,
    )
    url_field = form.fields["url"]
    url_field.required = False
    url_field.help_text = "Leave it empty to keep the URL. Entering one creates a new signing secret."

    def act(data: dict[str, Any]) -> str | HttpResponse:
        if url := data.pop("url"):
            return _save(page, data | {"name": webhook.name, "url": url})
        page.write(requests.ChangeWebhook(webhook.name, **data))
        return f"The webhook “{webhook.name}” is saved."

    if answer := page.submit(form, act, _list(page)):
        return answer
    page.data["if_version"] = webhook.version
    title, delete_url = f"Change the webhook “{webhook.name}”", page.url("webhook_delete", name=webhook.name)
    return page.render("form", title, form=form, button="Save", back=_list(page), delete_url=delete_url)


def send_test(page: PageRequest) -> HttpResponse:
    if not page.is_confirmed:
        return webhooks(page)
    delivery = page.test_webhook(name := page.param("name"))
    if delivery.ok:
        return page.redirect(_list(page), f"The test was delivered to “{name}”. {delivery.result}")
    return page.redirect(
        _list(page), f"The test was not delivered to “{name}”. {delivery.result}", messages.ERROR
    )


def resume_webhook(page: PageRequest) -> HttpResponse:
    name, skip = page.param("name"), bool(page.param("skip"))

    def plan() -> Plan:
        webhook = page.webhook(name)
        fate = (
            "are never sent. The receiver is told that they were lost." if skip else "are sent now, in order."
        )
        notes = [f"The events after revision {webhook.revision} {fate}"]
        if webhook.state == "paused":
            notes.append(
                "This cluster was restored or recovered. If it is only a copy, delete the webhook instead. "
                "Otherwise the receiver will mistake this cluster's changes for those of the original."
            )
        title = f"Skip the unsent events of “{name}”?" if skip else f"Resume the webhook “{name}”?"
        return Plan(
            title, requests.ResumeWebhook(name, skip), "Skip" if skip else "Resume", notes, is_dangerous=skip
        )

    return confirm(page, plan, lambda _: f"The webhook “{name}” is resumed.", _list(page))


def delete_webhook(page: PageRequest) -> HttpResponse:
    name = page.param("name")

    def plan() -> Plan:
        request = requests.DeleteWebhook(name, page.webhook(name).version)
        note = "No more events are sent, including any that are still waiting. This cannot be undone."
        return Plan(f"Delete the webhook “{name}”?", request, "Delete", [note], is_dangerous=True)

    return confirm(page, plan, lambda _: f"The webhook “{name}” is deleted.", _list(page))


def _save(page: PageRequest, data: dict[str, Any]) -> str | HttpResponse:
    secret = page.write(request := requests.PutWebhook(**data)).secret
    if request.format == "slack":
        return f"The webhook “{request.name}” is saved. Send a test to check its URL."
    note = "Copy this signing secret now. It is not shown again. The receiver needs it to verify deliveries."
    return page.render(
        "shown_once", f"The webhook “{request.name}”", note=note, secret=secret, back=_list(page)
    )


def _list(page: PageRequest) -> str:
    return page.url("webhook_changelist")
