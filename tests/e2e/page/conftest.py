"""One Chromium for the chat page's tests, and a scripted server for each."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from .actions import (
    TIMEOUT,
)
from .mock_chat import MockChat
from .mock_mcp import MockMcp


@pytest.fixture(scope="package")
def browser():
    # chat.test is the mock under a name that, unlike 127.0.0.1, is no secure context. No other name resolves.
    flags = [
        "--host-resolver-rules=MAP chat.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ]
    # The shell takes less than half the time of the whole browser.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert chromium, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def server(program):
    with MockChat(program.parent / "web") as mock:
        yield mock
        mock.shutdown()


@pytest.fixture
def mcp_servers():
    servers = []
    yield servers
    for mock in servers:
        mock.shutdown()
        mock.server_close()


@pytest.fixture
def start_mcp(mcp_servers):
    def start(version, tools):
        mcp_servers.append(MockMcp(version, tools))
        return mcp_servers[-1]

    return start


@pytest.fixture
def open_page(browser, mcp_servers):
    """Opens tabs of a new profile. Uncaught errors, policy refusals and foreign requests are faults."""
    contexts, faults = [], []

    def check_foreign(url):
        if url not in [mock.url for mock in mcp_servers]:
            faults.append(url)

    def open_tab(url, script="", **options):
        if not contexts:
            contexts.append(browser.new_context(**options))
            contexts[0].set_default_timeout(TIMEOUT)
        page = contexts[0].new_page()
        page.add_init_script(script)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "console", lambda entry: "Content Security Policy" in entry.text and faults.append(entry.text)
        )
        own = (url.split("#")[0], "blob:", "data:")  # the last for the icons of Chromium's audio player
        page.on("request", lambda request: request.url.startswith(own) or check_foreign(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        return page

    yield open_tab
    contexts[0].close()
    assert faults == []


@pytest.fixture
def page(server, open_page):
    page = open_page(server.url)
    expect(page.locator("#context")).to_have_text("Context: 8,192 tokens")
    return page
