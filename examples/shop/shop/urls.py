from django.urls import path

from shop import views

urlpatterns = [
    path("", views.products),
    path("checkout", views.checkout),
    path("health", views.health),
]
