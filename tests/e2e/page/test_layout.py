"""The page on a phone."""

import re

from playwright.sync_api import expect

from .actions import (
    button,
    finished,
    send,
)


def test_a_phone_shows_everything_within_its_width(server, open_page):
    page = open_page(server.url, viewport={"width": 340, "height": 640}, is_mobile=True, has_touch=True)
    server.replies.append(f"{'w' * 200}\n\n```\n{'x' * 200}\n```\n\n{'|head' * 20}|\n{'|-' * 20}|")
    send(page, "u" * 200)
    expect(page.locator("#prompt")).to_have_value("u" * 200 + "\n")
    button(page, "Send").tap()
    expect(finished(page).locator("th")).to_have_count(20)
    for selector in ["html", "main", "#scroller"]:
        assert page.locator(selector).evaluate("e => e.scrollWidth") <= 340

    expect(page.get_by_role("navigation")).to_be_hidden()
    button(page, "Conversations").tap()
    expect(button(page, "Delete")).to_be_visible()
    assert (
        re.findall(
            r"- (?:button|link|textbox|searchbox|combobox)(?! \").*", page.locator("body").aria_snapshot()
        )
        == []
    )
    button(page, "New chat").tap()
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.locator("#welcome")).to_be_visible()
