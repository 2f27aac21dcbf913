from django.test import SimpleTestCase

from shop.config import shop


class ShopTests(SimpleTestCase):
    @shop.override(page_size=5)
    def test_a_page_holds_as_many_products_as_the_setting_says(self) -> None:
        self.assertContains(self.client.get("/"), "<li>", count=5)

    def test_the_checkout_is_behind_its_flag(self) -> None:
        with shop.override(new_checkout=False):
            self.assertEqual(self.client.get("/checkout").status_code, 404)
        with shop.override(new_checkout=True):
            self.assertContains(self.client.get("/checkout"), "4.90 EUR")

    @shop.override(layout={"rules": [{"percent": 50, "value": "list"}], "otherwise": "grid"})
    def test_a_visitor_keeps_their_side_of_the_layout_test(self) -> None:
        self.assertEqual(len({self.client.get("/").content for _ in range(20)}), 1)
