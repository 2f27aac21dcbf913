"""HTTP: uvicorn, the fast lane, limits on connections, OpenAPI and metrics. It holds no rule of the store.

All of it runs on the server's event loop, unless it says otherwise. Imports `operations` and what lies below.
"""
