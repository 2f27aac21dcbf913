"""The page for a browser whose request is refused before it reaches Django, such as too large an upload."""

from html import escape

from raftstore.server import http

ADMIN_ROOT = b"/admin/"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>That was not accepted | raftstore</title>
<link rel="stylesheet" href="/static/admin/css/base.css">
<link rel="stylesheet" href="/static/admin/css/dark_mode.css">
<main id="content">
  <h1>That was not accepted</h1>
  <p class="errornote">{detail}</p>
  <p>Go back with your browser's Back button, and you will find the form as you left it.</p>
  <ul><li><a href="/admin/">Go to the home page</a></li></ul>
</main>
</html>
"""


def error_page(error: Exception) -> http.HttpReply:
    refusal = http.as_store_error(error, ()).with_traceback(None)
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'",
    }
    body = _PAGE.format(detail=escape(refusal.detail)).encode()
    return refusal.status, http.encoded(headers | http.problem_headers(refusal)), body
