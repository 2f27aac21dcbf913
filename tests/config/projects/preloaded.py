"""The example shop, having read a setting before any fork. Each reply names the process that gave it."""

import os

from shop.config import shop
from shop.wsgi import application as shop_application

assert shop.page_size


def application(environ, start_response):
    return shop_application(
        environ, lambda status, headers: start_response(status, [*headers, ("Pid", str(os.getpid()))])
    )
