"""Conversations in the browser's database, in several tabs, and in exported files."""

import base64
import json
import random
from threading import Event

import pytest
from image_models import picture, saved
from playwright.sync_api import expect

from .actions import (
    TIMEOUT,
    act_on_conversation,
    attach,
    bitmap_file,
    button,
    chat,
    expect_stored,
    expect_texts,
    import_file,
    last_sent,
    saved_file,
    send,
    stored,
)
from .mock_chat import delta, ending


def test_conversations_are_searched_renamed_exported_and_imported(page, server):
    titles = page.locator("#conversations a")
    gate = Event()
    server.replies.append([delta(content="A deer"), gate, delta(content=" of the Andes"), *ending()])
    send(page, "Taruca?")
    expect_texts(page, "Taruca?", "A deer")
    page.keyboard.type("A draft")
    page.keyboard.press("Control+Shift+O")
    expect(page.locator("#welcome")).to_be_visible()
    chat(page, server, "Llama?", "A camelid")
    gate.set()
    page.keyboard.press("Control+K")
    page.keyboard.type("andes")
    expect(titles).to_have_text(["Taruca?"])
    titles.click()
    expect_texts(page, "Taruca?", "A deer of the Andes")
    expect(page.locator("#prompt")).to_have_value("A draft")
    expect(page.locator("#prompt")).to_be_focused()
    page.locator("#search").fill("")
    act_on_conversation(page, "Taruca?", "Rename")
    page.keyboard.type("Deer\n")
    expect(titles).to_have_text(["Deer", "Llama?"])

    with page.expect_download() as download:
        button(page, "Export all").click()
    exported = download.value.path().read_text()
    act_on_conversation(page, "Deer", "Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(titles).to_have_text(["Llama?"])
    expect_texts(page)

    mixed = saved_file()
    mixed["conversations"] += saved_file("Loop", parent="m")["conversations"]
    for contents, message in [
        (exported[:-9], "it is not JSON"),
        ([], "it is not a file that this page exported"),
        (saved_file(version=4), "version 4, and this page reads versions 1 to 3"),
        (saved_file(calls=[{"name": "find"}]), 'a call of message 1 of "Saved"'),
        (saved_file(content=["parts"]), 'the text of message 1 of "Saved"'),
        (mixed, 'the parent of message 1 of "Loop"'),
        ("\ufeff" + exported, "Imported 2 conversations."),
    ]:
        import_file(page, contents)
        expect(page.locator("#notices")).to_contain_text(message)
    page.reload()
    expect(titles).to_have_text(["Deer", "Llama?"])
    expect_texts(page, "Taruca?", "A deer of the Andes")


def test_two_tabs_keep_each_others_messages(page, server, open_page):
    chat(page, server, "Start", "Begun")
    expect_stored(page, "Begun")
    listening = open_page(page.url)
    deaf = open_page(page.url, script="BroadcastChannel = class { postMessage() {} }")
    expect_texts(deaf, "Start", "Begun")
    chat(page, server, "Left", "From the left")
    expect_texts(listening, "Start", "Begun", "Left", "From the left")

    chat(deaf, server, "Right", "From the right")
    assert last_sent(server) == ["Start", "Begun", "Right"]
    expect_stored(deaf, "From the right")
    deaf.reload()
    expect_texts(deaf, "Start", "Begun", "Right", "From the right")
    button(deaf, "Next version").click()
    expect_texts(deaf, "Start", "Begun", "Left", "From the left")

    server.replies.append([delta(content="Endless"), Event()])
    send(page, "More")
    expect(listening.locator(".ending").last).to_have_text("Unfinished")
    act_on_conversation(listening, "Start", "Delete")
    button(listening.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#welcome")).to_be_visible()
    assert server.disconnected.wait(TIMEOUT / 1000)
    page.reload()
    expect(page.locator("#conversations")).to_have_text("No conversations yet.")


@pytest.mark.parametrize("large", ["text", "picture"])
def test_a_full_store_is_reported_and_written_once_there_is_room(server, open_page, large):
    page = open_page(server.url + "icon.svg")
    session = page.context.new_cdp_session(page)
    origin = server.url.rstrip("/")
    session.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 100_000})
    page = open_page(server.url)
    chat(page, server, "Small", "Fits")
    noise = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    file = saved_file("Large", noise if large == "text" else "Look", version=2)
    if large == "picture":
        file["conversations"][0]["files"] = {"f": f"data:image/png;base64,{noise}"}
        file["conversations"][0]["messages"][0]["attachments"] = [{"id": "f", "name": "large.png"}]
    import_file(page, file)
    expect(page.locator("#notice-unsaved")).to_contain_text("storage is full")
    with page.expect_download() as download:
        act_on_conversation(page, "Large", "Export")
    assert noise in download.value.path().read_text()

    session.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    chat(page, server, "Next", "Saved too")
    expect(page.locator("#notice-unsaved")).to_be_hidden()
    page.reload()
    expect(page.locator("#conversations a")).to_have_text(["Small", "Large"])


def test_chat_works_without_storage_or_libraries(server, open_page):
    script = """
        for (const name of ["indexedDB", "localStorage"]) {
            Object.defineProperty(globalThis, name, { get() { throw new DOMException("denied"); } });
        }"""
    page = open_page(server.url, script)
    page.route("**/libraries.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
    page.reload()
    expect(chat(page, server, "Hi", "**Plain** <b>")).to_have_text("**Plain** <b>")
    expect(page.locator("#notice-unsaved")).to_contain_text("Changes are not saved")


def test_a_database_from_before_attachments_is_upgraded(server, open_page):
    server.modalities = {server.models[0]: {"vision": True}}
    write_first_version = """(record) => new Promise((done) => {
        const request = indexedDB.open("taruca", 1);
        request.onupgradeneeded = () =>
            request.result.createObjectStore("conversations", {keyPath: "id"}).put(record);
        request.onsuccess = () => done(request.result.close());
    })"""
    open_page(server.url + "icon.svg").evaluate(write_first_version, saved_file()["conversations"][0])
    page = open_page(server.url + "#Saved")
    expect_texts(page, "Hello")
    expect(page.locator("#context")).to_contain_text("Context")
    attach(page, bitmap_file(8, 8))
    chat(page, server, "Look", "Seen")
    expect_stored(page, "Seen")
    assert [record["version"] for record in stored(page, "conversations")] == [3]
    page.reload()
    expect_texts(page, "Hello Look", "Seen")
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 8)


def test_version_2_opens_whole_from_the_database_and_from_a_file(server, open_page):
    shot = saved(picture(8, 8), "PNG")
    reply = {
        "role": "assistant",
        "parent": "q",
        "model": "old",
        "finish": "stop",
        "figures": {"replyTokens": 2},
    }
    messages = [
        {
            "id": "q",
            "parent": "",
            "role": "user",
            "content": "Look",
            "attachments": [{"id": "f", "name": "a.png"}],
        },
        {"id": "a", "content": "First", "reasoning": "Hm", **reply},
        {"id": "b", "content": "Second", **reply},
    ]
    record = {
        "version": 2,
        "id": "old",
        "title": "Old",
        "updated": 1.7e12,
        "selected": "a",
        "messages": messages,
    }
    write_second_version = """([record, bytes]) => new Promise((done) => {
        const request = indexedDB.open("taruca", 2);
        request.onupgradeneeded = () => {
            request.result.createObjectStore("conversations", {keyPath: "id"}).put(record);
            const blob = new Blob([Uint8Array.from(bytes)], {type: "image/png"});
            request.result.createObjectStore("files", {keyPath: ["conversation", "id"]})
                .put({conversation: "old", id: "f", blob});
        };
        request.onsuccess = () => done(request.result.close());
    })"""
    open_page(server.url + "icon.svg").evaluate(write_second_version, [record, list(shot)])
    page = open_page(server.url + "#old")
    expect_texts(page, "Look", "First")
    assert stored(page, "conversations") == [record]

    record["files"] = {"f": "data:image/png;base64," + base64.b64encode(shot).decode()}
    copy = record | {"id": "copy", "updated": 1.6e12}
    import_file(page, {"format": "taruca-conversations", "conversations": [copy]})
    expect(page.locator("#notices")).to_contain_text("Imported")
    with page.expect_download() as download:
        button(page, "Export all").click()
    exported = json.loads(download.value.path().read_text())["conversations"]
    assert exported == [record | {"version": 3}, copy | {"version": 3}]
