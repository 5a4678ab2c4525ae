"""Compares `taruca template` with Python's jinja2, set up as transformers sets it up."""

import json
from datetime import datetime
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.sandbox
import pytest
from conversations import CONVERSATIONS
from families import VARIANTS
from test_convert import add_tokenizer

SNIPPETS = [
    line
    for line in (Path(__file__).parents[1] / "data/jinja/snippets.txt")
    .read_text(encoding="utf-8")
    .split("\n")
    if line and not line.startswith("##")
]
SNIPPET_VARIABLES = {
    "text": "\u3000naïve 日本 🦙\u00a0\n",
    "data": {"b": [1, None], "C": {"x": "é"}, "a": True},
    "numbers": [0, -1, 1.0, 1e22, 1.5e-9, 2**63 - 1, 2**64 - 1, -(10**30)],
    "people": [
        {"name": "cy", "age": 30, "pet": ["cat"]},
        {"name": "Bo", "age": 7},
        {"name": "Al", "age": 30},
    ],
}
HELLO = '{"messages": [{"role": "user", "content": "Grüezi"}]}'


class RefusalError(Exception):
    pass


def refuse(message):
    raise RefusalError(message)


class GenerationTag(jinja2.ext.Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
)
JINJA.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
    value, ensure_ascii=ensure_ascii, **options
)
JINJA.globals |= {"raise_exception": refuse, "strftime_now": lambda pattern: datetime.now().strftime(pattern)}
JINJA.globals |= {"bos_token": "<s>", "eos_token": "</s>"}
JINJA.globals |= {"tools": None, "documents": None, "add_generation_prompt": False}

# Taruca goes beyond transformers here: Kimi's template appends to and pops from a list in a namespace.
JINJA_WITH_QUEUES = JINJA.overlay()
JINJA_WITH_QUEUES.is_safe_attribute = lambda owner, name, value: (
    isinstance(owner, list) and name in ("append", "pop")
) or JINJA.is_safe_attribute(owner, name, value)


def prepare(message):
    message = {key: value for key, value in message.items() if value is not None}
    for name in ("reasoning_content", "thinking", "reasoning"):
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


@pytest.fixture
def render(taruca, tmp_path):
    def run(source, variables, *options, status=0):
        path = tmp_path / "plantilla ñ.Jinja"
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        stdin = json.dumps(variables) if isinstance(variables, dict) else variables
        return taruca("template", path, *options, stdin=stdin, status=status)

    return run


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: snippet[:40])
def test_language(render, snippet):
    source = snippet.removeprefix("!").replace("⏎", "\n")
    if snippet.startswith("!"):
        with pytest.raises(
            (
                jinja2.TemplateError,
                ArithmeticError,
                LookupError,
                RuntimeError,
                SyntaxError,
                TypeError,
                ValueError,
            )
        ):
            JINJA.from_string(source).render(SNIPPET_VARIABLES)
        assert "line 1 of the template: " in render(source, SNIPPET_VARIABLES, status=1).stderr
    else:
        assert render(source, SNIPPET_VARIABLES).stdout == JINJA.from_string(source).render(SNIPPET_VARIABLES)


def test_public_templates(taruca, public_data):
    paths = sorted((public_data / "templates").glob("*.jinja"))
    assert paths
    for path in paths:
        template = JINJA_WITH_QUEUES.from_string(path.read_text(encoding="utf-8"))
        rendered = 0
        for name, variables in CONVERSATIONS.items():
            command = ("template", path, "--bos", "<s>", "--eos", "</s>")
            prepared = variables | {"messages": [prepare(message) for message in variables["messages"]]}
            try:
                before = template.render(prepared)
            except (RefusalError, jinja2.TemplateError, RecursionError, TypeError) as error:
                result = taruca(*command, stdin=json.dumps(variables), status=1)
                words = str(error) if isinstance(error, RefusalError) else "of the template: "
                assert words in result.stderr, (path.name, name)
                assert result.stdout == ""
                continue
            text = taruca(*command, stdin=json.dumps(variables)).stdout
            if text != before:  # some templates print the date, which may just have changed
                assert text == template.render(prepared), (path.name, name)
            rendered += 1
        assert rendered >= 5, path.name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_byte_order_marks_and_windows_line_ends(render, encoding):
    source = "{% for m in messages %}\r\n{{ m.content + '\r\n' }}é\r\n{% endfor %}\r\n".encode(encoding)
    assert render(source, HELLO.replace(" ", "\r\n").encode(encoding)).stdout == "Grüezi\né\n"


def test_token_texts(render):
    source = "{{ bos_token }}|{{ eos_token }}"
    assert render(source, {}).stdout == "|"
    assert render(source, {"eos_token": "c"}, "--bos", "a", "--eos", "b").stdout == "a|c"


@pytest.mark.parametrize(
    ("stdin", "words"),
    [
        ("", "not valid JSON"),
        ('{"a": 1,\n}', "line 2"),
        (b'{"a": "\xff"}', "UTF-8"),
        ("[]", "must be a JSON object"),
        ('{"messages": "Hi"}', "'messages' must be a list, not str"),
        ('{"messages": [{}, 1]}', "messages[1] must be an object, not int"),
        ('{"a":' * 257 + "1" + "}" * 257, "256 levels"),
    ],
    ids=range(7),
)
def test_bad_input(render, stdin, words):
    assert words in render("a", stdin, status=1).stderr


def test_missing_file_and_wrong_usage(taruca, render):
    assert "is empty" in render("", {}, status=1).stderr
    assert "absent.jinja" in taruca("template", "absent.jinja", status=1).stderr
    assert "MODEL" in taruca("template", status=2).stderr


PARAMETER = '<｜DSML｜parameter name="a" string="false">[1]</｜DSML｜parameter>'
CALL = f'<｜DSML｜invoke name="f">\n{PARAMETER}\n</｜DSML｜invoke>'
DEEPSEEK_TURNS = {
    "deepseek-v32": "</think>B<｜end▁of▁sentence｜><｜User｜>C<｜Assistant｜><think>Hm</think>\n\n"
    f"<｜DSML｜function_calls>\n{CALL}\n</｜DSML｜function_calls><｜end▁of▁sentence｜>\n\n"
    "<function_results>\n<result>D</result>\n</function_results>\n\n<think>",
    "deepseek-v4": "<think>So</think>B<｜end▁of▁sentence｜><｜User｜>C<｜Assistant｜><think>Hm</think>\n\n"
    f"<｜DSML｜tool_calls>\n{CALL}\n</｜DSML｜tool_calls><｜end▁of▁sentence｜>"
    "<｜User｜><tool_result>D</tool_result><｜Assistant｜><think>",
}


@pytest.mark.parametrize("name", DEEPSEEK_TURNS)
def test_deepseek_needs_no_template(taruca, tmp_path, name):
    call = {"type": "function", "function": {"name": "f", "arguments": {"a": [1]}}}
    messages = [
        {"role": "user", "content": "A"},
        {"role": "assistant", "content": "B", "reasoning_content": "So"},
        {"role": "user", "content": "C"},
        {"role": "assistant", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "content": "D"},
    ]
    tools = [{"type": "function", "function": {"name": "f"}}]
    variables = {"messages": messages, "tools": tools, "enable_thinking": True, "add_generation_prompt": True}
    folder = add_tokenizer(VARIANTS[name].write(tmp_path / "model"))
    system, _, turns = taruca("template", folder, stdin=json.dumps(variables)).stdout.partition(
        "<｜User｜>A<｜Assistant｜>"
    )
    assert '\n{"name": "f"}\n' in system and turns == DEEPSEEK_TURNS[name]
    (folder / "chat_template.jinja").write_text("{{ 'its own' }}")
    assert taruca("template", folder, stdin=json.dumps(variables)).stdout == "its own"


def test_a_models_own_template(taruca, chat_model):
    assert taruca("template", chat_model, stdin=HELLO).stdout == (
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
        "<|im_start|>user\nGrüezi<|im_end|>\n"
    )
