"""One declared key: its type and bounds, and how JSON becomes its value."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import cache, lru_cache
from typing import Any, TypedDict

import msgspec
from msgspec import NODEFAULT, Raw, Struct

from raftstore.config.options import attribute_names
from raftstore.config.types.frozen import CannotFreeze, freeze
from raftstore.config.types.rule_schemas import FLAG_WITHOUT_RULES, rules_schema, targeted_schema
from raftstore.config.types.type_schemas import type_schema
from raftstore.config.types.validation import Normalizer
from raftstore.model.api.base import Moment, Valued
from raftstore.model.errors import StoreError
from raftstore.model.flags.evaluation import Targeting
from raftstore.model.flags.rules import RULES_FIELDS, ShortForm, parse_stored, split_as_declared
from raftstore.model.keys import check_key
from raftstore.model.schemas import (
    ATTRIBUTES,
    BY,
    DECLARED,
    EXPIRES,
    OWNER,
    PERMANENT,
    PUBLIC,
    SOURCE,
    JsonSchema,
    as_secret,
    without_annotations,
)
from raftstore.model.values import decode_value, encode_value

# Stands where there is no value that a read could simply return.
UNSHARED: Any = object()

Validators = Sequence[Callable[[Any], object]]


class ConfigError(Exception):
    """A setting has no value that may be used. The message names the key and the cause."""


class ParsedValue(Struct, frozen=True):
    """A value with its JSON text, or the reason why there is none."""

    raw: bytes = b""
    value: Any = UNSHARED
    error: str = ""
    # The same JSON in the one spelling that the decoder takes.
    normalized: bytes = b""
    is_secret: bool = False


class Lifecycle(TypedDict, total=False):
    """The arguments of every declaration that say who looks after it, and for how long."""

    owner: str
    expires: date | None
    permanent: bool


class Spec(Struct, frozen=True):
    """What a declaration says besides the type."""

    default: Any = msgspec.field(default_factory=lambda: NODEFAULT)
    help: str = ""
    secret: bool = False
    min: Any = None
    max: Any = None
    by: str = "id"
    public: bool = False
    owner: str = ""
    expires: date | None = None
    permanent: bool = False
    validators: Validators = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.validators, Sequence) and all(map(callable, self.validators))):
            raise TypeError("`validators` must be a list of functions.")
        if not isinstance(self.owner, str):
            raise TypeError("`owner` must be a string, such as the name of a team.")
        if isinstance(self.expires, datetime) or not isinstance(self.expires, date | None):
            raise TypeError("`expires` must be a date, such as date(2027, 6, 30).")
        if self.expires and self.permanent:
            raise TypeError("A permanent setting cannot expire. Remove `expires` or `permanent`.")


class Field:
    """`owner` is the class that declares it. `memory` keeps the attributes from `value` on."""

    is_flag = False

    def __init__(self, owner: type, prefix: str, name: str, kind: Any, spec: Spec) -> None:
        self.owner, self.prefix, self.name, self.spec = owner, prefix, name, spec
        self.key = f"{prefix}/{name}" if prefix else name
        self.source = f"{owner.__module__}.{owner.__name__}"
        # A time without an offset would fail only later, when it is compared with `timezone.now()`.
        if not (isinstance(spec.default, datetime) and spec.default.tzinfo is None):
            kind = Moment if kind is datetime else Moment | None if kind == datetime | None else kind
        self.kind = kind
        try:
            check_key(self.key)
            self.schema, self._normalizer, self._decoder = _compile(kind, spec.min, spec.max)
            if spec.default is NODEFAULT:
                how = "Store a value for it in the cluster" + (", as a secret." if spec.secret else ".")
                self.default = ParsedValue(error=f"{self.key!r} is not set, and has no default. {how}")
            else:
                self.default = self.from_python(spec.default)
        except (StoreError, TypeError, ValueError) as error:
            raise TypeError(f"{owner.__name__}.{name} cannot be declared. {error}") from None

        self.masked = ParsedValue(
            error=f"The value of {self.key!r} is secret. Use a token with the secrets permission."
        )
        self.value = UNSHARED
        self.current: ParsedValue | None = None
        self.stored: ParsedValue | None = None
        self.from_file: ParsedValue | None = None
        self.assumed_default: ParsedValue | None = None
        self.test_overrides: list[ParsedValue] = []

    @property
    def has_clean(self) -> bool:
        return callable(getattr(self.owner, "clean", None))

    @property
    def has_validators(self) -> bool:
        """Whether the cluster must refuse a write that the project has not validated."""
        return bool(self.spec.validators) or self.has_clean

    @property
    def has_checks(self) -> bool:
        """Whether the project may refuse what the schema allows. A class with fields may check them."""
        plain_schema = _compile(self.kind, self.spec.min, self.spec.max)[0]
        return bool(self.spec.validators) or self.has_clean or "'properties':" in repr(plain_schema)

    def parse(self, raw: bytes, *, is_secret: bool = False) -> ParsedValue:
        try:
            parsed = self._parse(raw)
            return msgspec.structs.replace(parsed, is_secret=True) if is_secret else parsed
        except Exception as error:  # a dataclass's __post_init__ may raise anything
            # A decoder's message can quote the value.
            reason = "" if is_secret or self.spec.secret else f": {str(error)[:300]!r}"
            where = f"{self.owner.__name__}.{self.name}"
            return ParsedValue(error=f"The value of {self.key!r} is not valid for {where}{reason}.")

    def _parse(self, raw: bytes) -> ParsedValue:
        normalized = self._normalizer.normalize_json(raw)
        try:
            return ParsedValue(raw, freeze(self._decoder.decode(normalized)), normalized=normalized)
        except CannotFreeze:
            return ParsedValue(raw, normalized=normalized)

    def parse_item(self, found: Valued | None) -> ParsedValue:
        """What the cluster's item or change means for this field."""
        if found is None or getattr(found, "op", None) == "delete":
            return self.default
        if not found.raw:
            return self.masked
        return self.parse(bytes(found.raw), is_secret=found.secret)

    def from_python(self, value: Any) -> ParsedValue:
        """For a value that code gives. It goes through JSON, so it is checked and copied like any other."""
        parsed = self.parse(split_as_declared(bytes(encode_value(value)), None, self.spec.by))
        if parsed.error:
            raise ValueError(parsed.error)
        return parsed

    def unpack(self, parsed: ParsedValue) -> Any:
        if parsed.error:
            raise ConfigError(parsed.error)
        return self._decoder.decode(parsed.normalized) if parsed.value is UNSHARED else parsed.value


def schema_of(field: Field) -> JsonSchema:
    """The schema that a declaration publishes: its type's, with what the admin needs to build a form."""
    schema = field.schema | {DECLARED: True}
    if field.spec.owner:
        schema[OWNER] = field.spec.owner
    if field.spec.expires:
        schema[EXPIRES] = field.spec.expires.isoformat()
    if field.spec.permanent:
        schema[PERMANENT] = True
    if isinstance(field, TargetedField):
        schema[SOURCE] = field.source
    if field.spec.help:
        schema["description"] = str(field.spec.help)
    if field.spec.by != "id":
        schema[BY] = field.spec.by
    if field.spec.public:
        schema[PUBLIC] = True
    if isinstance(field, TargetedField) and (names := attribute_names()) is not None:
        schema[ATTRIBUTES] = names
    if field.default.raw:
        # A Decimal is a string here, so that 4.90 keeps its last digit in any JSON parser.
        schema["default"] = decode_value(field.default.normalized)
    return as_secret(schema) if field.spec.secret else schema


def has_same_rules(field: Field, published: object) -> bool:
    """Whether a published schema allows exactly the values that the field's own does."""
    declared = decode_value(encode_value(schema_of(field)))
    return isinstance(published, dict) and without_annotations(declared) == without_annotations(published)


@lru_cache(maxsize=None, typed=True)
def _compile(
    kind: Any, minimum: Any, maximum: Any
) -> tuple[JsonSchema, Normalizer, msgspec.json.Decoder[Any]]:
    schema = type_schema(kind, minimum, maximum)
    return schema, Normalizer(schema), msgspec.json.Decoder(kind)


@cache
def _rules_normalizer(is_short_form: bool, is_flag: bool) -> Normalizer:
    return Normalizer(FLAG_WITHOUT_RULES if is_short_form else rules_schema({}, is_flag=is_flag))


class TargetedField(Field):
    """A key whose value may be rules. They are checked and compiled once, when the value arrives.

    It reads as a `Targeting` of parsed values. A flag that is plain `true` or `false` reads as just that.
    """

    def __init__(self, owner: type, prefix: str, name: str, kind: Any, spec: Spec, *, is_flag: bool) -> None:
        self.is_flag = is_flag
        if not (isinstance(spec.by, str) and spec.by):
            raise TypeError(f"{owner.__name__}.{name} cannot be declared. `by` must name an attribute.")
        super().__init__(owner, prefix, name, kind, spec)
        if taken := self.schema.get("properties", {}).keys() & set(RULES_FIELDS):
            raise TypeError(
                f"{owner.__name__}.{name} cannot be declared. A value with the field {min(taken)!r} "
                "would be mistaken for targeting rules. Rename the field."
            )
        self.schema = targeted_schema(self.schema, is_flag=is_flag)
        # Spelt as it is published, so that a node gives other languages the same default.
        self.default = self.parse(self.default.normalized)

    def _parse(self, raw: bytes) -> ParsedValue:
        if self.is_flag and not raw.startswith(b"{"):
            return super()._parse(raw)
        stored = parse_stored(raw, is_flag=self.is_flag)
        if not isinstance(stored, Raw):
            _rules_normalizer(isinstance(stored, ShortForm), self.is_flag).normalize_json(raw)
        plain = super()._parse
        targeting = Targeting(self.key, stored, lambda value: plain(bytes(value)), is_flag=self.is_flag)
        is_plain = isinstance(stored, Raw)
        return ParsedValue(raw, targeting, normalized=plain(raw).normalized if is_plain else raw)
