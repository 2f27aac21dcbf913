from dataclasses import asdict

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from raftstore.config import flag_required, status
from shop.config import shop

PRODUCTS = ["Canoe", "Paddle", "Rope", "Life jacket", "Dry bag", "Compass", "Tent", "Lantern"]


def products(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/products.html", {"shop": shop, "products": PRODUCTS[: shop.page_size]})


@flag_required(shop.new_checkout)
def checkout(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"Shipping is {shop.shipping} {shop.currency}.\n", content_type="text/plain")


def health(request: HttpRequest) -> HttpResponse:
    now = asdict(status())
    return JsonResponse({name: now[name] for name in ("revision", "source", "seconds_since_contact")})
