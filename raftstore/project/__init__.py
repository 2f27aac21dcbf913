"""A node's Django project: settings, URLs, login, and its own versions of some of Django's commands."""
