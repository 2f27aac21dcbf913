"""The admin's pages. Each is a function of a `Visit`, speaks only to a `Store`, and loads no server code."""
