"""Typed settings for applications, read from memory. Imports `client` and `model`, and no server code."""
