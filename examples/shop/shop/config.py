from decimal import Decimal
from typing import Literal

from raftstore.config import Config, Flag, Setting, Targeted


class Shop(Config, prefix="shop"):
    page_size: int = Setting(3, min=1, max=100, help="Products on a page")
    banner: str = Setting("", help="Shown on every page")
    currency: Literal["EUR", "GBP", "USD"] = "EUR"
    shipping: Decimal = Setting(Decimal("4.90"), min=0, help="Added to every order")
    payment_key: str | None = Setting(None, secret=True, help="From the payment provider")
    new_checkout = Flag(default=False, help="The one-page checkout")
    layout = Targeted[Literal["grid", "list"]]("grid", help="How products are shown, for an A/B test")


shop = Shop()
