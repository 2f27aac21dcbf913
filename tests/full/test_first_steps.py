"""The tutorial and the README work as they are written."""

from urllib.parse import urlsplit

import httpx
import pytest

from tests.cluster.harness import ROOT, logged_in, wait_until
from tests.full.reader import Reader
from tests.manual import blocks, fences, links


@pytest.mark.timeout(400)
def test_the_tutorial_takes_a_new_project_to_a_setting_a_flag_and_a_canary(tmp_path):
    *steps, after_stopping = fences("tutorial.md")
    [admin_page] = [urlsplit(link) for link in links("tutorial.md") if "/admin/" in link]

    with Reader(tmp_path) as reader:
        reader.type("python -m django startproject mysite .")
        for language, text in steps:
            # The package is installed already, and test_install.py covers that step.
            reader.follow(language, text.removeprefix("pip install /path/to/raftstore\n"))

        reader.type(
            "DJANGO_SUPERUSER_PASSWORD=tutorial python manage.py createsuperuser "
            "--no-input --username owner --email owner@example.com"
        )
        with logged_in(f"http://{reader.site}", "owner", "tutorial") as browser:
            page = browser.get(f"{admin_page.path}?{admin_page.query}", timeout=60).raise_for_status().text
        assert "Products on a page" in page and "EUR {price}" in page and "Review" in page

        reader.stop_cluster()
        reader.follow(*after_stopping)


@pytest.mark.timeout(400)
def test_the_readme_changes_the_example_shop(tmp_path):
    for name in ("manage.py", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)

    with Reader(tmp_path) as reader:
        reader.type("python manage.py raft_dev")  # what `make run` runs
        for text in blocks("../README.md", "sh", under="try-it"):
            reader.follow("sh", text.removeprefix("source .venv/bin/activate\n"))

        def front_page():
            return httpx.get(f"http://{reader.site}/", trust_env=False, timeout=60).text

        wait_until(lambda: "Back soon" in front_page(), "the banner")


def test_the_readme_declares_settings(tmp_path):
    [example] = blocks("../README.md", "python")
    (tmp_path / "example.py").write_text(example + "assert shop.page_size == 3\n")

    with Reader(tmp_path) as reader:
        reader.type("RAFTSTORE_OFFLINE=true python example.py")
