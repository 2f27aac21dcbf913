from dataclasses import asdict

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from raftstore.config import flag_required, status
from shop.config import shop
from shop.products import PRODUCTS


def products(request: HttpRequest) -> HttpResponse:
    page = Paginator(PRODUCTS, shop.page_size).get_page(request.GET.get("page"))
    return render(request, "shop/products.html", {"shop": shop, "page": page})


@flag_required(shop.new_checkout)
def checkout(request: HttpRequest) -> HttpResponse:
    basket = PRODUCTS[1:3]
    total = sum(product.price for product in basket) + shop.shipping
    return render(request, "shop/checkout.html", {"shop": shop, "basket": basket, "total": total})


def health(request: HttpRequest) -> HttpResponse:
    now = asdict(status())
    return JsonResponse({name: now[name] for name in ("revision", "source", "seconds_since_contact")})
