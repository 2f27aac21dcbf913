"""Asks for a password, for `createsuperuser` and `changepassword`."""

import sys
from getpass import getpass

from django.core.management.base import CommandError

from raftstore.config.options import secret


def ask_password() -> str:
    """`DJANGO_SUPERUSER_PASSWORD`, else twice from the terminal, else a line of standard input."""
    if password := secret("DJANGO_SUPERUSER_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    try:
        password, again = getpass(), getpass("Password (again): ")
    except (EOFError, KeyboardInterrupt):
        raise CommandError("Cancelled. Nothing was changed.") from None
    if password != again:
        raise CommandError("The two passwords differ. Nothing was changed.")
    return password
