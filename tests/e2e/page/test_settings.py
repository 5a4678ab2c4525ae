"""The settings, the API key, and a chat's own system prompt."""

import json

from playwright.sync_api import expect

from .actions import (
    act_on_conversation,
    button,
    chat,
    import_file,
    last_sent,
    pick_model,
)


def test_key_models_and_settings_behind_a_prefix(server, open_page):
    server.key, server.models, server.loading = "secret", ["owner/small", "owner/large"], True
    page = open_page(server.url + "prefix/")
    expect(page.locator("#notices")).to_contain_text("loading the model")
    server.loading = False
    for question, key in [("This server needs a key", "wrong"), ("The server refused that key", "secret")]:
        page.get_by_role("dialog", name=question).get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    pick_model(page, "large")
    expect(page.locator("#context")).to_contain_text("32,768")
    expect(page.locator("#notices")).to_be_empty()

    button(page, "Settings").click()
    expect(page.get_by_label("Temperature")).to_have_attribute("placeholder", "0.8")
    expect(page.get_by_label("Seed")).to_have_attribute("placeholder", "")
    page.get_by_label("Default system prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Reasoning").select_option(label="Off")
    page.get_by_label("Theme").select_option(label="Dark")
    page.get_by_label("More request fields").fill("[1]")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_label("More request fields").fill('{"xtc_probability": 0.5, "stream": false}')
    button(page, "Save").click()

    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.locator("#context")).to_contain_text("32,768")
    chat(page, server, "Hi", "Hello")
    assert server.requests[0] == {
        "model": "owner/large",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "temperature": 0,
        "reasoning_effort": "none",
        "xtc_probability": 0.5,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_progress": True,
        "timings_per_token": True,
    }


def test_the_key_is_kept_for_the_tab_unless_the_user_asks(server, open_page):
    def is_connected(page):
        expect(page.locator("#context")).to_contain_text("Context")
        return page

    def is_on_disk(page):
        return "secret" in page.evaluate("JSON.stringify(localStorage)")

    def keep(page, choice):
        button(page, "Settings").click()
        page.get_by_label("Keep the key").select_option(label=choice)
        button(page, "Save").click()

    server.key = "secret"
    page = open_page(server.url)
    page.get_by_role("dialog", name="This server needs a key").get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    is_connected(page).reload()
    assert not is_on_disk(is_connected(page))
    expect(open_page(server.url).get_by_role("dialog", name="This server needs a key")).to_be_visible()

    keep(page, "In this browser, unencrypted")
    assert is_on_disk(is_connected(open_page(server.url)))
    keep(page, "Until this tab is closed")
    assert not is_on_disk(page)


def test_a_key_that_was_stored_unasked_moves_to_the_tab(server, open_page):
    server.key = "secret"
    settings = {"version": 1, "key": "secret", "theme": "dark"}
    page = open_page(server.url, f"localStorage['taruca.settings'] ??= {json.dumps(json.dumps(settings))}")
    expect(page.locator("#context")).to_contain_text("Context")
    assert "secret" not in page.evaluate("JSON.stringify(localStorage)")
    page.reload()
    expect(page.locator("#context")).to_contain_text("Context")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_chat_has_a_system_prompt_of_its_own(server, open_page):
    def set_prompt(text):
        button(page, "System").click()
        page.get_by_role("dialog").get_by_role("textbox").fill(text)
        button(page, "Save").click()

    def first_sent(text):
        chat(page, server, text, f"After {text}")
        return last_sent(server)[0]

    settings = json.dumps({"version": 1, "system": "Default"})
    page = open_page(server.url, f"localStorage['taruca.settings'] = {json.dumps(settings)}")
    set_prompt("<b>Own</b>")
    assert first_sent("One") == "<b>Own</b>"
    button(page, "New chat").click()
    expect(page.locator("#system-card")).to_be_hidden()
    assert first_sent("Two") == "Default"
    set_prompt("")
    assert first_sent("Three") == "Two"

    page.get_by_role("link", name="One").click()
    expect(page.locator("#system-card span")).to_have_text("<b>Own</b>")
    with page.expect_download() as download:
        act_on_conversation(page, "One", "Export")
    assert json.loads(download.value.path().read_text())["conversations"][0]["system"] == "<b>Own</b>"
    page.reload()
    page.locator("#system-card").click()
    button(page, "Use the default").click()
    import_file(page, download.value.path().read_text())  # which is older than that
    expect(page.locator("#notices")).to_contain_text("Imported")
    assert first_sent("Four") == "Default"
