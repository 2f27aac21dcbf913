"""As a project does that wants gevent's patches in place before anything else is imported."""

from gevent import monkey

monkey.patch_all()

from counting import application  # noqa: E402, F401
