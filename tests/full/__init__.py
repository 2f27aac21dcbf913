"""Tests that need an earlier release, other servers or other languages. `make test-full` runs them."""
