"""The Django app: admin pages, DRF views and management commands, all over a `Store`."""
