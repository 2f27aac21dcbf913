"""What a token or a user may do."""

from typing import Annotated

from msgspec import Struct
from msgspec.structs import asdict

from raftstore.model.keys import is_under_any, overlap
from raftstore.model.since import Since


class Rights(Struct, frozen=True):
    """The permissions of a token or a user. `write`, `publish`, `approve` and `report` include reading.

    An administrator may do everything, except that a token must be given `approve` and `emergency`
    explicitly.
    """

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    secrets: bool = False
    backup: bool = False
    admin: bool = False
    publish: Annotated[tuple[str, ...], Since(2)] = ()
    approve: Annotated[tuple[str, ...], Since(2)] = ()
    emergency: Annotated[bool, Since(2)] = False
    lock: Annotated[tuple[str, ...], Since(2)] = ()
    report: Annotated[tuple[str, ...], Since(3)] = ()

    @property
    def writable(self) -> tuple[str, ...]:
        return ("",) if self.admin else self.write

    @property
    def readable(self) -> tuple[str, ...]:
        return self.writable + self.read + self.publish + self.approve + self.report

    @property
    def scopes(self) -> dict[str, tuple[str, ...]]:
        """The rights that name prefixes."""
        return {name: scope for name, scope in asdict(self).items() if isinstance(scope, tuple)}

    @property
    def sees_secrets(self) -> bool:
        return self.admin or self.secrets

    @property
    def backs_up(self) -> bool:
        return self.admin or self.backup

    def may_read(self, key: str) -> bool:
        return self.admin or is_under_any(key, self.readable)

    def may_write(self, key: str) -> bool:
        return self.admin or is_under_any(key, self.write)

    def may_publish(self, prefix: str) -> bool:
        return self.admin or is_under_any(prefix, self.publish)

    def may_approve(self, key: str) -> bool:
        return is_under_any(key, self.approve)

    def may_lock(self, name: str) -> bool:
        return self.admin or is_under_any(name, self.lock)

    def may_report(self, key: str) -> bool:
        """Whether its reports can promote a rollout that a protection requires."""
        return self.admin or is_under_any(key, self.report)

    def describe(self) -> str:
        scopes = {"approve": self.approve} if self.admin else self.scopes
        parts = [
            f"{verb} {', '.join(p or 'everything' for p in scope)}" for verb, scope in scopes.items() if scope
        ]
        if self.admin:
            parts.insert(0, "administrator")
        else:
            parts += [name for name in ("secrets", "backup") if getattr(self, name)]
        if self.emergency:
            parts.append("emergency")
        return "; ".join(parts) or "no rights"

    def within(self, limit: "Rights") -> "Rights":
        """What both allow."""

        def both(right: str) -> tuple[str, ...]:
            return tuple(overlap(*(("",) if each.admin else getattr(each, right) for each in (self, limit))))

        return Rights(
            read=tuple(overlap(self.readable, limit.readable)),
            write=both("write"),
            secrets=self.sees_secrets and limit.sees_secrets,
            backup=self.backs_up and limit.backs_up,
            admin=self.admin and limit.admin,
            publish=both("publish"),
            approve=self.approve if limit.admin else tuple(overlap(self.approve, limit.approve)),
            emergency=self.emergency and (limit.admin or limit.emergency),
            lock=both("lock"),
            report=both("report"),
        )


EVERYTHING = Rights(admin=True)


class Acting(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A program that holds a token says whom it acts for, and may narrow its own rights to theirs.

    `id` is what the program knows the person by, so that a rename does not make them another person. Nodes
    of release 0.2.0 refuse it.
    """

    person: str
    rights: Rights = EVERYTHING
    id: str = ""
