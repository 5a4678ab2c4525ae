"""What coding agents put in their requests, beyond messages and a list of tools."""

import base64

import pytest
from served_models import END, write_random_model
from serving import CHAT, MESSAGES, RESPONSES, Server, user

HELLO = [user("Hello")]
COUNT = {"type": "object", "properties": {"n": {"enum": [1]}}, "required": ["n"]}
QUIET = {"chat_template_kwargs": {"enable_thinking": False}}
# The random model writes anything that it is allowed to.
WILD = QUIET | {"temperature": 1, "parallel_tool_calls": False, "logit_bias": [[END, 9]]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def server(program, model):
    with Server(program, model) as running:
        yield running


def expect_prompt(server, path, body, *messages, **fields):
    """That `body` comes to the same prompt as these messages of a chat."""
    length = server.chat(*messages, **fields, max_tokens=1)["usage"]["prompt_tokens"]
    timings = server.call(path, body | {"max_tokens": 1})["timings"]
    assert (timings["cache_n"], timings["prompt_n"]) == (length - 1, 1)


def callable_tools(server, path, body):
    choice = {"type": "any"} if path == MESSAGES else "required"
    replies = [server.call(path, body | WILD | {"tool_choice": choice, "seed": seed}) for seed in range(12)]
    calls = [reply["content" if path == MESSAGES else "output"][-1] for reply in replies]
    return {call.get("name", call["type"]): call for call in calls}


def function(name, **fields):
    return {"type": "function", "name": name, "parameters": COUNT} | fields


def listed(*names):
    return [{"function": function(name)} for name in names]


def declared(name):
    schema = '{"type": "object", "properties": {"n": {"enum": [1]}}, "required": ["n"]}'
    return f'You can now call this tool: {{"name": "{name}", "description": "", "parameters": {schema}}}'


def calling(name):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": '{"n": 1}'}}]}


def test_additional_tools_are_listed_at_the_start_or_declared_in_place(server):
    def more(*tools):
        return {"type": "additional_tools", "role": "developer", "tools": tools}

    group = {"type": "namespace", "name": "functions", "tools": [function("a")]}
    body = {"input": [more(group), *HELLO], "tools": [{"type": "web_search"}]}
    expect_prompt(server, RESPONSES, body, *HELLO, tools=listed("a"))
    body["input"].append(more(function("b")))
    later = {"role": "developer", "content": declared("b")}
    expect_prompt(server, RESPONSES, body, *HELLO, later, tools=listed("a"))
    calls = callable_tools(server, RESPONSES, body)
    assert {name: call.get("namespace") for name, call in calls.items()} == {"a": "functions", "b": None}


def test_a_search_for_tools_by_the_client(server):
    search = {"type": "tool_search", "execution": "client", "parameters": COUNT}
    body = {"input": HELLO, "tools": [search, function("b", defer_loading=True)]}
    (call,) = callable_tools(server, RESPONSES, body).values()
    assert (call["type"], call["execution"], call["arguments"]) == ("tool_search_call", "client", {"n": 1})
    with server.sdks()[0] as client:
        options = {"model": "any", "tool_choice": "required", "extra_body": WILD | {"seed": 0}}
        with client.responses.stream(**body, **options) as stream:
            assert stream.get_final_response().output[0].arguments == {"n": 1}

    found = {"type": "tool_search_output", "call_id": call["call_id"], "tools": body["tools"][1:]}
    body["input"] = [*HELLO, call, found]
    result = {"role": "tool", "content": declared("b")}
    expect_prompt(
        server, RESPONSES, body, *HELLO, calling("tool_search"), result, tools=listed("tool_search")
    )
    assert set(callable_tools(server, RESPONSES, body)) == {"tool_search_call", "b"}


def test_what_only_a_hosted_search_could_load_is_listed(server):
    tools = [{"type": "tool_search"}, function("b", defer_loading=True)]
    expect_prompt(server, RESPONSES, {"input": HELLO, "tools": tools}, *HELLO, tools=listed("b"))
    tools = [
        {"type": "tool_search_tool_bm25_20251119"},
        {"name": "b", "input_schema": COUNT, "defer_loading": True},
    ]
    expect_prompt(server, MESSAGES, {"messages": HELLO, "tools": tools}, *HELLO, tools=listed("b"))


def test_no_item_with_content_is_dropped(server):
    parts = [
        {"type": "input_text", "text": "Task:"},
        {"type": "encrypted_content", "encrypted_content": "Go"},
    ]
    for item, text in [
        (
            {"type": "agent_message", "author": "/root", "content": parts},
            "[A message from the agent '/root':]\nTask:\nGo",
        ),
        (
            {"type": "novelty", "id": "n1", "of": [{"a": 1, "encrypted_b": "x"}]},
            '[Record: {"type":"novelty","of":[{"a":1}]}]',
        ),
        (
            {"type": "compaction", "encrypted_content": "x"},
            "[A summary of the conversation so far is left out: you cannot read it.]",
        ),
    ]:
        expect_prompt(server, RESPONSES, {"input": [*HELLO, item]}, *HELLO, user(text))
    expect_prompt(server, RESPONSES, {"input": [*HELLO, {"type": "novelty", "id": "n1"}]}, *HELLO)
    block = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"title": "T"}]}
    said = {
        "role": "assistant",
        "content": '[Record: {"type":"web_search_tool_result","content":[{"title":"T"}]}]',
    }
    body = {"messages": [*HELLO, said | {"content": [block]}, *HELLO]}
    expect_prompt(server, MESSAGES, body, *HELLO, said, *HELLO)


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


TOOLS = [{"name": name, "input_schema": COUNT, "defer_loading": name != "a"} for name in "abc"]


def test_a_deferred_tool_is_declared_where_it_is_loaded(server):
    body = {"messages": HELLO, "tools": TOOLS}
    expect_prompt(server, MESSAGES, body, *HELLO, tools=listed("a"))
    assert set(callable_tools(server, MESSAGES, body)) == {"a"}
    use = {"type": "tool_use", "id": "t", "name": "a", "input": {"n": 1}}
    found = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": [{"type": "tool_reference", "tool_name": "b"}],
    }
    body["messages"] = [*HELLO, {"role": "assistant", "content": [use]}, user([found])]
    result = {"role": "tool", "content": declared("b")}
    expect_prompt(server, MESSAGES, body, *HELLO, calling("a"), result, tools=listed("a"))
    assert set(callable_tools(server, MESSAGES, body)) == {"a", "b"}


def test_tools_are_added_and_removed_in_place(server):
    inline = {"type": "tool_definition", "definition": {"name": "d", "input_schema": COUNT}}
    blocks = [change("removal", "a"), change("addition", "c"), {"type": "tool_addition", "tool": inline}]
    body = {"messages": [*HELLO, {"role": "system", "content": blocks}], "tools": TOOLS}
    text = f"The tool 'a' is no longer available.\n{declared('c')}\n{declared('d')}"
    expect_prompt(server, MESSAGES, body, *HELLO, {"role": "system", "content": text}, tools=listed("a"))
    assert set(callable_tools(server, MESSAGES, body)) == {"c", "d"}


def test_allowed_tools_leave_the_prompt_as_it_is(server):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [function("b")]}
    body = {"input": HELLO, "tools": [function("a"), function("b")], "tool_choice": choice}
    expect_prompt(server, RESPONSES, body, *HELLO, tools=listed("a", "b"))


def test_a_summary_stands_for_what_came_before_it(server):
    block = {"type": "compaction", "content": "We met.", "tool_changes": [change("addition", "b")]}
    said = {"role": "assistant", "content": [block, {"type": "text", "text": "Yes"}]}
    body = {"messages": [user("Long ago"), said, *HELLO], "tools": TOOLS}
    summary = user(f"A summary of the conversation so far:\nWe met.\n{declared('b')}")
    plain = said | {"content": "Yes"}
    expect_prompt(server, MESSAGES, body, summary, plain, *HELLO, tools=listed("a"))
    block["content"] = None
    expect_prompt(server, MESSAGES, body, user("Long ago"), plain, *HELLO, tools=listed("a"))


def test_settings_in_mid_conversation(server):
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    expect_prompt(server, RESPONSES, {"input": [update, *HELLO]}, *HELLO, reasoning_effort="low")
    passing = {"role": "system", "content": "For now", "clear_at": "next_user_message"}
    effort = {"role": "system", "output_config": {"effort": "low"}}
    body = {"messages": [*HELLO, passing, effort, *HELLO, passing]}
    expect_prompt(server, MESSAGES, body, *HELLO, *HELLO, passing, reasoning_effort="low")


def test_a_system_message_may_hold_thinking(server):
    parts = [
        {"type": "text", "text": "So:"},
        {"type": "thinking", "thinking": "Hm"},
        {"type": "text", "text": "Go"},
    ]
    system = {"role": "system", "content": parts}
    assert "system\nSo:<think>\nHm\n</think>\n\nGo<|im_end|>" in server.prompt(system, *HELLO)
    expect_prompt(server, MESSAGES, {"system": parts, "messages": HELLO}, system, *HELLO)


def test_a_text_model_is_told_of_an_image(server):
    note = user("[Content of type 'image' is left out: you cannot read it.]\nWhat?")
    ask, url = {"type": "text", "text": "What?"}, "data:image/png;base64,AAAA"
    expect_prompt(
        server, MESSAGES, {"messages": [user([{"type": "image", "source": {"data": "AAAA"}}, ask])]}, note
    )
    expect_prompt(
        server, RESPONSES, {"input": [user([{"type": "input_image", "image_url": url}, ask])]}, note
    )
    earlier = user([{"type": "image_url", "image_url": {"url": url}}, ask])
    expect_prompt(server, CHAT, {"messages": [earlier, *HELLO]}, note, *HELLO)
    expect_prompt(server, CHAT, {"messages": [earlier]}, note)


def file_part(data):
    url = "data:application/pdf;base64," + base64.b64encode(data).decode()
    return {"type": "file", "file": {"filename": "a", "file_data": url}}


def pdf(text):
    """With no table of offsets, which readers rebuild."""
    page = f"BT /F 12 Tf 9 9 Td ({text}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 50]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
        f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode()


def test_files_are_read_as_text(server):
    part = file_part(pdf("Ice is cold"))
    text = user("[The text of the PDF file 'a', without its pictures:]\nIce is cold")
    source = {"type": "base64", "data": part["file"]["file_data"].partition(",")[2]}
    expect_prompt(server, CHAT, {"messages": [user([part])]}, text)
    expect_prompt(server, RESPONSES, {"input": [user([{"type": "input_file"} | part["file"]])]}, text)
    expect_prompt(
        server, MESSAGES, {"messages": [user([{"type": "document", "title": "a", "source": source}])]}, text
    )
    for data, words in [
        ("é\n".encode(), "[The file 'a':]\né\n"),
        (pdf(""), "left out: it holds no text"),
        (b"%PDF-1.4 and no more", "left out: it is damaged"),
        (b"PK\3\4\0", "left out: it is neither"),
    ]:
        assert words in server.prompt(user([file_part(data)]))
    stored = {"input": [user([{"type": "input_file", "file_id": "f"}])]}
    assert server.error(RESPONSES, stored)["param"] == "input[0].content[0].file_id"


def test_a_requests_pdfs_share_one_allowance(server):
    prompt = server.prompt(*[user([file_part(pdf("Ice"))] * 17)] * 2)
    assert prompt.count("Ice") == 32 and prompt.count("more PDFs than the server reads") == 2


def test_a_server_with_no_reader_of_pdfs_says_so(program, model, tmp_path):
    with Server(program, model, env={"PATH": str(tmp_path)}) as server:
        assert "left out: the server has no pdftotext" in server.prompt(user([file_part(pdf("Ice"))]))


@pytest.mark.parametrize(
    ("path", "tools", "words"),
    [
        (MESSAGES, [{"type": "web_search_20250305", "name": "web_search"}], "no other tool"),
        (RESPONSES, [{"type": "web_search"}], "no other tool"),
        (MESSAGES, [{"type": "bash_20250124", "name": "bash"}, TOOLS[0]], "give the tool a schema"),
        (RESPONSES, [{"type": "local_shell"}, function("a")], "give the tool a schema"),
    ],
)
def test_a_tool_that_cannot_be_had_is_an_error(server, path, tools, words):
    message = server.error(path, {"messages": HELLO, "input": HELLO, "tools": tools})["message"]
    assert message.startswith("'tools[0].type'") and words in message


@pytest.mark.parametrize(
    "flags", [["--reasoning", "off"], ["--chat-template-kwargs", '{"enable_thinking": false}']]
)
def test_adaptive_thinking_leaves_reasoning_off(program, model, flags):
    with Server(program, model, *flags) as server:
        effort = {"output_config": {"effort": "high"}}
        for fields in [
            {"thinking": {"type": "adaptive"}},
            effort,
            {"thinking": {"type": "adaptive"}} | effort,
        ]:
            expect_prompt(server, MESSAGES, {"messages": HELLO} | fields, *HELLO, **QUIET)
        body = {"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 9}} | effort
        expect_prompt(server, MESSAGES, body, *HELLO, reasoning_effort="high")


def test_a_stored_response_is_continued_fetched_and_deleted(server):
    options = {"model": "any", "tools": [function("a")], "tool_choice": "required"}
    options["extra_body"] = WILD | {"seed": 0}
    with server.sdks()[0] as client:
        first = client.responses.create(input="Hello", instructions="For one turn", **options)
        (call,) = first.output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Done"}
        with client.responses.stream(input=[result], previous_response_id=first.id, **options) as stream:
            second = stream.get_final_response()
        assert second.previous_response_id == first.id
        assert client.responses.retrieve(first.id) == first

        turn = [calling("a"), {"role": "tool", "content": "Done"}]
        referring = {"input": [*HELLO, {"type": "item_reference", "id": call.id}, result]}
        expect_prompt(server, RESPONSES, referring, *HELLO, *turn)
        client.responses.delete(first.id)
    assert server.error(RESPONSES, referring)["param"] == "input[1].id"
    for method in ("GET", "DELETE"):
        assert first.id in server.error(f"{RESPONSES}/{first.id}", status=404, method=method)["message"]

    third = {"previous_response_id": second.id, "input": [result | {"call_id": second.output[0].call_id}]}
    expect_prompt(server, RESPONSES, third, *HELLO, *turn, *turn)
    counted = server.call(RESPONSES + "/input_tokens", third)["input_tokens"]
    unstored = server.call(RESPONSES, third | {"store": False, "max_tokens": 1})
    assert (unstored["store"], unstored["usage"]["input_tokens"]) == (False, counted)
    error = server.error(RESPONSES, {"previous_response_id": unstored["id"], "input": "Hi"})
    assert (error["param"], error["code"]) == ("previous_response_id", "previous_response_not_found")


def test_each_key_has_its_own_stored_responses(program, model):
    ann, bob = ({"headers": {"x-api-key": key}} for key in ("ann", "bob"))
    with Server(program, model, "--api-key", "ann,bob") as server:
        stored = server.call(RESPONSES, {"input": "Hi", "max_tokens": 9, "seed": 0}, **ann)
        path = f"{RESPONSES}/{stored['id']}"
        server.error(path, status=404, **bob)
        server.error(path, status=404, method="DELETE", **bob)
        server.error(RESPONSES, {"previous_response_id": stored["id"], "input": "Hi"}, **bob)
        server.error(RESPONSES, {"input": [{"id": stored["output"][0]["id"]}]}, **bob)
        assert server.call(path, **ann) == stored
