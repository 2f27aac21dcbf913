"""An application's settings, as 0.1.0 declares them. As a program, it prints what it reads."""

import json

from raftstore.config import Config, Flag, Setting, status


class Shop(Config, prefix="shop"):
    page_size: int = Setting(3, min=1, max=100)
    banner: str = ""
    unset: str = "the default"
    api_key: str = Setting(secret=True)
    new_checkout = Flag(default=False)


shop = Shop()


def read():
    values = {name: getattr(shop, name) for name in ("page_size", "banner", "unset", "api_key")}
    return values | {"new_checkout": bool(shop.new_checkout), "source": status().source}


if __name__ == "__main__":
    print(json.dumps(read()))
