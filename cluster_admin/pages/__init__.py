"""The admin's pages. Each is a function of a `PageRequest`, and speaks only to a `Store`."""
