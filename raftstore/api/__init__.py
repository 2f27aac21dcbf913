"""The operations with their permission checks, and the ways to reach them: HTTP and the local `Store`.

All of it runs on the server's event loop, unless it says otherwise. Imports `node` and what lies below it.
"""
