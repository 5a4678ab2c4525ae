"""The tools of MCP servers."""

import json
from threading import Event

import pytest
from playwright.sync_api import expect
from served_models import ScriptedModel
from serving import Server, wait_until

from .actions import add_mcp_server, button, chat, expect_stored, finished, last_sent, send
from .mock_chat import calling
from .mock_mcp import STATELESS, WITH_SESSIONS, text_result, tool


def results_sent(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("version", [STATELESS, WITH_SESSIONS])
def test_each_call_waits_for_the_user_and_stays_text(server, open_page, start_mcp, version):
    mcp = start_mcp(
        version, [tool("find"), tool("<b>é.x", region={"type": "string", "x-mcp-header": "Area"})]
    )
    server.key, mcp.token = "the-key", "the-token"
    page = open_page(server.url, "sessionStorage['taruca.key'] = 'the-key'")
    page.context.add_cookies([{"name": "login", "value": "the-key", "url": server.url}])
    add_mcp_server(page, mcp, "the-token")

    given = '{"region": "a\\r\\nb", "id": 12345678901234567890, "note": "<img src=x>\u202e"}'
    result = "<img src=x> ![a](http://chat.test/x.png) **b**"
    mcp.answers.append(text_result(result))
    server.replies += [calling(("find", "{}"), ("_b___x", given)), "Found"]
    send(page, "Look")
    expect(button(page, "Allow")).to_be_visible()
    assert [each["function"] for each in server.requests[0]["tools"]] == [
        {"name": name, "description": each["description"], "parameters": each["inputSchema"]}
        for name, each in zip(["find", "_b___x"], mcp.tools, strict=True)
    ]
    button(page, "Deny").dblclick()
    second = page.locator(".call").last
    expect(second.get_by_text(f"Send this to {mcp.host}?")).to_be_visible()
    assert second.locator("pre").first.inner_text() == given.replace("\u202e", "\\u202e")
    assert mcp.received("tools/call") == []
    mcp.session = "second"  # as after a restart
    button(page, "Allow").press("Enter")
    expect(finished(page)).to_have_text("Found")

    headers, body = mcp.received("tools/call")[-1]
    assert given in body and json.loads(body)["params"]["name"] == "<b>é.x"
    if version == STATELESS:
        assert (headers["Mcp-Name"], headers["Mcp-Param-Area"]) == (
            "=?base64?PGI+w6kueA==?=",
            "=?base64?YQ0KYg==?=",
        )
    else:
        wait_until(lambda: mcp.received('"result":{}'))  # the answer to its ping
    assert "the-key" not in str([(headers.items(), body) for headers, body in mcp.requests])
    assert "the-token" not in page.evaluate("JSON.stringify(localStorage)")
    turn, *results = server.requests[1]["messages"][1:]
    assert turn["tool_calls"][1] == {
        "id": "c1",
        "type": "function",
        "function": {"name": "_b___x", "arguments": given},
    }
    assert results == [
        {"role": "tool", "tool_call_id": "c0", "content": "The user did not allow this call."},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]

    expect_stored(page, "Found")
    page.reload()
    expect(page.locator(".call .state")).to_have_text(["Denied", "Done"])
    expect(page.locator(".call .result").last).to_have_text(result)
    expect(page.locator(".call pre *, .call code *, #tool-servers i")).to_have_count(0)


def test_failed_and_stopped_calls_are_told_to_the_model(page, server, start_mcp):
    mcp = start_mcp(WITH_SESSIONS, [tool("find")])
    add_mcp_server(page, mcp)
    mixed = [{"type": "image", "data": ""}, {"type": "resource_link", "uri": "http://chat.test/a"}]
    mcp.answers += [
        text_result("No such city", isError=True),
        {"error": {"code": -32602, "message": "Bad arguments"}},
        {"result": {"content": mixed, "structuredContent": {"n": 1}}},
        text_result("x" * 200_007),
        text_result("x" * (16 << 20)),
        hanging := Event(),
    ]
    server.replies.append(calling(("other", "{}"), ("find", "[1]"), *[("find", "")] * 7))
    send(page, "Look")
    for index in range(2, 8):
        button(page.locator(".call").nth(index), "Allow").press("Enter")
    wait_until(lambda: mcp.answers == [])
    page.keyboard.press("Escape")
    expect(page.locator(".call .state")).to_have_text(
        [*["Failed"] * 4, "Done", "Done", "Failed", "Interrupted", "Not run"]
    )
    wait_until(lambda: mcp.received("notifications/cancelled"))
    hanging.set()

    # A round in which the user had no say is the last.
    server.replies.append(calling(("other", "{}")))
    button(page, "Get a reply").click()
    expect(page.locator(".call .state").nth(9)).to_have_text("Failed")
    finished(page)
    assert len(server.requests) == 2
    assert results_sent(server) == [
        "Error: There is no tool named other.",
        "Error: The arguments are not a JSON object.",
        "Error: No such city",
        "Error: Bad arguments",
        '[The result\'s image is left out.]\n\n[A link to http://chat.test/a]\n\n{"n":1}',
        "x" * 200_000 + "\n\n[The last 7 characters are left out.]",
        "Error: Its answer is larger than 16 MiB.",
        "The call was interrupted. It may have taken effect.",
        "The call was not run.",
    ]

    server.replies.append(calling(("find", '{"cut'), finish="length"))
    send(page, "More")
    expect(page.locator("#failure")).to_contain_text("token limit within a tool call")
    button(page, "Tools").click()
    button(page, f"Remove {mcp.host}").click()
    wait_until(lambda: mcp.received("DELETE"))


def test_servers_say_what_is_wrong_and_can_be_turned_off(server, open_page, start_mcp):
    faulty = tool("faulty", size={"type": "number", "x-mcp-header": "Size"})
    first, second = start_mcp(STATELESS, [tool("find"), faulty]), start_mcp(STATELESS, [tool("find")])
    page = open_page(server.url, "sessionStorage['taruca.key'] = 'the-key'")
    add_mcp_server(page, first, note="Left out for a faulty definition: faulty.")
    second.token = "the-token"
    add_mcp_server(page, second, note="It needs a token (HTTP 401)")
    add_mcp_server(page, second, "the-token")
    chat(page, server, "One", "1")
    assert [each["function"]["name"] for each in server.requests[-1]["tools"]] == ["find", "find_2"]

    second.allows_pages = False
    button(page, "Tools").click()
    page.get_by_label(first.url).uncheck()
    for address, token, field in [("file:///mcp", "", "address"), (first.url, "the-key", "token")]:
        page.get_by_label("The server's address").fill(address)
        page.get_by_label("Its token").fill(token)
        button(page, "Add").click()
        expect(page.locator("#tools input:invalid")).to_have_attribute("name", field)
    button(page, "Close").click()
    chat(page, server, "Two", "2")
    expect(page.locator("#notices")).to_contain_text(
        f"The tools of {second.host} are not offered. It cannot be"
    )
    assert "tools" not in server.requests[-1] and last_sent(server)[-1] == "Two"


def test_a_call_goes_round_the_real_server_and_only_the_worker_leaves_it(
    program, browser, open_page, start_mcp, tmp_path
):
    script = 'Let me look.\n<tool_call>\n{"name": "find", "arguments": {"city": "Lima"}}\n</tool_call>'
    mcp = start_mcp(STATELESS, [tool("find", city={"type": "string"})])
    mcp.answers.append(text_result("Sunny"))
    with Server(program, ScriptedModel(tmp_path, {"only": script}).folder, "--temp", 0) as server:
        page = open_page(server.url + "/")
        add_mcp_server(page, mcp)
        send(page, "Weather?")
        expect(button(page, "Allow")).to_be_visible()
        with page.expect_request("**/v1/chat/completions") as next_turn:
            button(page.locator(".call"), "Allow").click()
        assert json.loads(mcp.received("tools/call")[0][1])["params"]["arguments"] == {"city": "Lima"}
        prompt = server.call("/apply-template", next_turn.value.post_data_json)["prompt"]
        assert f"{script}<|im_end|>\n<|im_start|>user\n<tool_response>\nSunny\n" in prompt
        expect(page.locator(".call")).to_have_count(2)
        page.keyboard.press("Escape")
        finished(page)

        with browser.new_context() as unwatched:
            page = unwatched.new_page()
            page.goto(server.url)
            attempt = """(url) => new Promise((done) => {
                addEventListener("securitypolicyviolation", (event) => done(event.effectiveDirective));
                fetch(url).then(() => done("fetched"), () => {});
            })"""
            assert page.evaluate(attempt, mcp.url) == "connect-src"
