"""Headless Chromium. `--screenshots=DIR` keeps a few pictures."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import installed

QUIETLY = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = installed("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIETLY)


@pytest.fixture
def visit(browser):
    """Opens a page. Any console error, dialog or request elsewhere fails the test at its end."""
    faults, contexts = [], []

    def open_page(server, path="", refusals=(), **options):
        contexts.append(
            browser.new_context(**{"viewport": {"width": 1200, "height": 860}, **options})
        )
        page = contexts[-1].new_page()

        def on_console(message):
            is_expected = any(f"status of {status}" in message.text for status in refusals)
            if message.type == "error" and not is_expected:
                faults.append(message.text)

        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        here = (server.url, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(here) or faults.append(sent.url))
        page.goto(f"{server.url}/{path}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def picture(pytestconfig):
    def take(page, name):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if folder := pytestconfig.getoption("screenshots"):
            page.screenshot(path=f"{folder}/{name}.png", full_page=True)

    return take
