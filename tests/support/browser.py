"""Headless browsers, for local files only."""

from contextlib import contextmanager

from tests.support.tools import need


@contextmanager
def chromium():
    """Playwright's defaults turn off background networking, and the context is offline."""
    from playwright.sync_api import sync_playwright

    path = need("chromium")
    arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    arguments += ["--disable-component-update", "--disable-sync", "--no-first-run"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=arguments)
        yield browser.new_context(offline=True, viewport={"width": 1200, "height": 700})
        browser.close()


@contextmanager
def firefox():
    """Debian's own build, which Playwright drives by WebDriver BiDi. It looks up no host."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=need("firefox-esr"),
            firefox_user_prefs={"network.dns.disabled": True},
        )
        context = browser.new_context(viewport={"width": 1200, "height": 700})
        context.set_default_timeout(10_000)
        yield context
        browser.close()
