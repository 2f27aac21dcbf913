"""An OpenFeature provider over the mirror, for the flags and targeted values that this project declares."""

import os
import threading
from functools import partial, partialmethod
from typing import Any

from openfeature.evaluation_context import EvaluationContext
from openfeature.event import ProviderEventDetails
from openfeature.exception import FlagNotFoundError, ProviderNotReadyError, TypeMismatchError
from openfeature.flag_evaluation import FlagResolutionDetails, Reason
from openfeature.provider import AbstractProvider, Metadata

from raftstore.config import ConfigError, Context, Targeted, config_changed, status
from raftstore.config.discovery import declared_fields, find_targeted
from raftstore.config.mirror.background import is_preloading, run_in_background
from raftstore.model.flags.values import for_openfeature, variant_of
from raftstore.model.schemas import value_schema

POLL_S = 1


class RaftstoreProvider(AbstractProvider):
    """A flag's key is its key in the store, and `targeting_key` is the id."""

    def __init__(self) -> None:
        super().__init__()
        self._stopped = threading.Event()
        # The process that watches for staleness: 0 if none does yet, and None before `initialize`.
        self._watching_pid: int | None = None
        self._is_current = True

    def get_metadata(self) -> Metadata:
        return Metadata("raftstore")

    def initialize(self, evaluation_context: EvaluationContext) -> None:
        declared_fields()
        config_changed.connect(self._on_change)
        now = status()
        self._is_current, self._stopped = now.source != "none", threading.Event()
        self._watching_pid = 0
        self._watch()
        if not self._is_current:
            raise ProviderNotReadyError(now.error)

    def shutdown(self) -> None:
        config_changed.disconnect(self._on_change)
        self._watching_pid = None
        self._stopped.set()

    def _resolve(
        self, kinds: list[type], flag_key: str, default_value: object, evaluation_context: Any = None
    ) -> FlagResolutionDetails[Any]:
        key, given = flag_key, evaluation_context  # the SDK passes them under those names
        self._watch()
        if (targeted := find_targeted(key)) is None:
            raise FlagNotFoundError(f"No Config class declares {key!r} as a flag or a targeted value.")
        try:
            decision = targeted.decide(Context.of(given.targeting_key, given.attributes) if given else None)
        except ConfigError as error:
            raise ProviderNotReadyError(str(error)) from None
        value = for_openfeature(decision.value.raw, value_schema(targeted.field.schema))
        if type(value) not in kinds:
            raise TypeMismatchError(f"The value of {key!r} is not of type {kinds[0].__name__}.")
        return FlagResolutionDetails(
            value, reason=Reason(decision.reason), variant=variant_of(decision, value)
        )

    resolve_boolean_details: Any = partialmethod(_resolve, [bool])
    resolve_string_details: Any = partialmethod(_resolve, [str])
    resolve_integer_details: Any = partialmethod(_resolve, [int])
    resolve_float_details: Any = partialmethod(_resolve, [float])
    resolve_object_details: Any = partialmethod(_resolve, [dict, list])

    def _on_change(self, sender: type, names: set[str], **_: Any) -> None:
        changed = (vars(sender).get(name) for name in names)
        if keys := sorted(each.key for each in changed if isinstance(each, Targeted)):
            self.emit_provider_configuration_changed(ProviderEventDetails(flags_changed=keys))

    def _watch(self) -> None:
        """Once in each process. A thread does not survive a fork, and uWSGI's forks are not announced."""
        if self._watching_pid not in (None, os.getpid()) and not is_preloading():
            self._watching_pid = os.getpid()
            run_in_background("openfeature", partial(self._report_staleness, self._stopped))

    def _report_staleness(self, stopped: threading.Event) -> None:
        while not stopped.wait(POLL_S):
            now = status()
            is_current = now.source == "defaults" or (now.source == "cluster" and not now.error)
            if is_current != self._is_current:
                self._is_current = is_current
                emit = self.emit_provider_ready if is_current else self.emit_provider_stale
                emit(ProviderEventDetails(message=now.error or None))
