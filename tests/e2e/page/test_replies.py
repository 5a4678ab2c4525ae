"""Replies as they stream, stop and fail, and as they are edited, continued and deleted."""

import json
from threading import Event

from playwright.sync_api import expect

from .actions import (
    TIMEOUT,
    act_on_conversation,
    attach,
    button,
    chat,
    expect_stored,
    expect_texts,
    finished,
    import_file,
    last_sent,
    send,
    stored,
    user_file,
)
from .mock_chat import delta, ending


def test_a_reply_streams_with_progress_folded_reasoning_and_figures(page, server):
    prompt_read, thought, half_character = Event(), Event(), Event()
    event = f"data: {json.dumps(delta(content='**día** 🦌'), ensure_ascii=False)}\r\n\r\n".encode()
    cut = event.index("🦌".encode()) + 2
    server.replies.append(
        [
            delta(role="assistant", content=None) | {"prompt_progress": {"total": 200, "processed": 50}},
            prompt_read,
            delta(reasoning_content="A *greeting*."),
            thought,
            delta(content="Buen "),
            event[:cut],
            half_character.wait,
            event[cut:],
            *ending("length"),
        ]
    )
    page.keyboard.type("Hello")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("there\n")
    expect(page.get_by_text("Reading the prompt: 25%")).to_be_visible()
    prompt_read.set()
    expect(page.locator("summary")).to_contain_text("Thinking")
    expect(page.get_by_text("greeting")).to_be_hidden()
    page.locator("summary").click()
    expect(page.locator(".reasoning em")).to_have_text("greeting")
    thought.set()
    expect_texts(page, "Hello there", "Buen")
    half_character.set()

    assert finished(page).inner_html() == '<p dir="auto">Buen <strong>día</strong> 🦌</p>'
    expect(page.locator(".figures")).to_have_text(
        "tiny · Prompt: 1,530 tokens (1,480 cached) at 209/s · Reply: 96 tokens at 41.5/s"
    )
    expect(page.locator(".ending")).to_have_text("Reached the token limit")
    expect(page.locator("#context")).to_have_text("Context: 1,626 of 8,192 tokens")
    expect(page.locator("#announcer")).to_contain_text("Reply: Buen")

    chat(page, server, "Again", "Yes")
    assert server.requests[-1]["messages"] == [
        {"role": "user", "content": "Hello\nthere"},
        {"role": "assistant", "content": "Buen **día** 🦌", "reasoning_content": "A *greeting*."},
        {"role": "user", "content": "Again"},
    ]


def test_stop_edit_and_regenerate_keep_every_version(page, server):
    server.replies.append([delta(content="Part"), Event()])
    send(page, "One")
    expect_texts(page, "One", "Part")
    expect(button(page, "Regenerate")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(page.locator(".ending")).to_have_text("Stopped")
    assert server.disconnected.wait(TIMEOUT / 1000)

    server.replies.append("Whole")
    button(page, "Regenerate").click()
    finished(page)
    assert last_sent(server) == ["One"]
    chat(page, server, "Two", "Second")

    server.replies.append("Third")
    page.keyboard.press("ArrowUp")
    page.keyboard.type(" again\n")
    finished(page)
    assert last_sent(server) == ["One", "Whole", "Two again"]
    expect_texts(page, "One", "Whole", "Two again", "Third")

    button(page, "Previous version").last.click()
    expect_texts(page, "One", "Whole", "Two", "Second")
    expect(button(page, "Previous version").last).to_be_focused()
    page.reload()
    expect_texts(page, "One", "Whole", "Two", "Second")
    button(page, "Previous version").first.click()
    expect_texts(page, "One", "Part")


def test_errors_say_what_happened_and_lose_nothing(page, server):
    failures = [
        (
            (400, {"error": {"message": "maximum context length is <8192>"}}),
            "maximum context length is <8192> (HTTP 400)",
        ),
        ((502, "<html>A proxy's page</html>"), "Bad Gateway (HTTP 502)"),
        (ending(), "The model gave an empty reply."),
        ([delta(content="Half"), {"error": {"message": "shutting down"}}], "shutting down"),
        ([delta(content="Some")], "The connection closed before the reply was complete."),
    ]
    server.replies += [reply for reply, _ in failures] + ["Done"]
    send(page, "Question")
    for _, message in failures:
        expect(page.locator("#failure")).to_have_text(message)
        button(page, "Try again").click()
    expect_texts(page, "Question", "Done")
    expect(page.locator(".assistant .versions")).to_have_text("3 / 3")
    assert [len(request["messages"]) for request in server.requests] == [1] * 6

    page.context.set_offline(True)
    send(page, "Unheard")
    expect(page.locator("#failure")).to_contain_text("The server cannot be reached")
    page.context.set_offline(False)
    server.models = ["restarted"]
    chat(page, server, "Hello?", "Here")
    expect(page.locator("#model-name")).to_have_text("restarted")
    assert last_sent(server) == ["Question", "Done", "Unheard\n\nHello?"]


def test_a_reply_is_edited_and_continued(page, server):
    chat(page, server, "One", [delta(reasoning_content="Hm"), delta(content="No."), *ending()])
    button(page, "Edit reply").click()
    page.get_by_label("Edited message").fill("Yes, ")
    page.keyboard.press("Enter")
    expect(page.locator(".ending")).to_have_text("Edited")
    assert len(server.requests) == 1

    server.replies += [(503, {"error": {"message": "Busy"}}), "**gladly**", ending()]
    button(page, "Continue").click()
    button(page, "Try again").click()
    expect_texts(page, "One", "Yes, gladly")
    assert server.requests[-1]["messages"][1:] == [
        {"role": "assistant", "content": "Yes, ", "reasoning_content": "Hm"}
    ]
    button(page, "Continue").click()
    expect(page.locator("#failure")).to_have_text("The model added nothing.")

    chat(page, server, "Two", "Second")
    assert last_sent(server) == ["One", "Yes, **gladly**", "Two"]
    expect(button(page, "Continue")).to_have_count(1)
    expect_stored(page, "Second")
    page.reload()
    expect(page.locator(".assistant .versions").first).to_have_text("3 / 3")
    button(page, "Next version").click()
    expect_texts(page, "One", "No.")


def test_a_deleted_reply_is_gone_from_every_tab_until_it_is_imported(page, server, open_page):
    chat(page, server, "One", "Kept")
    server.replies.append("Regretted")
    button(page, "Regenerate").click()
    expect_texts(page, "One", "Regretted")
    finished(page)
    attach(page, user_file("a.txt", "text/plain", b"Private"))
    chat(page, server, "Two", "Second")
    expect_stored(page, "Second")
    with page.expect_download() as download:
        button(page, "Export all").click()
    deaf = open_page(page.url, script="BroadcastChannel = class { postMessage() {} }")
    expect_texts(deaf, "One", "Regretted", "Two", "Second")

    button(page, "Delete reply").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("all the messages that follow it")
    button(page.get_by_role("dialog"), "Delete").click()
    expect_texts(page, "One", "Kept")
    expect_stored(page, "deleted")
    act_on_conversation(deaf, "One", "Rename")
    deaf.keyboard.type("Renamed\n")
    expect_stored(deaf, "Renamed")
    [record] = stored(page, "conversations")
    assert [message["content"] for message in record["messages"]] == ["One", "Kept"]
    assert stored(page, "files") == []

    for _ in range(2):
        import_file(page, download.value.path().read_text())
        button(page, "Dismiss").click()
    page.reload()
    expect(page.locator(".assistant .versions")).to_have_text("1 / 2")
    button(page, "Next version").click()
    expect_texts(page, "One", "Regretted", "Two", "Second")
    expect(page.locator(".user .document")).to_contain_text("a.txt")
