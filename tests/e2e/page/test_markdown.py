"""How replies are drawn: Markdown, formulas and code, and markup that must stay text."""

import random
from threading import Event

import pytest
from playwright.sync_api import expect

from .actions import (
    button,
    chat,
    finished,
    paste,
    send,
)
from .mock_chat import delta, ending, pieces

MARKUP = [
    "<script>document.title = 'ran'</script>",
    "<img src=x onerror=\"document.title = 'ran'\">",
    '<div style="position:fixed"><b>bold</b></div>',
    "a <code><iframe src=x></iframe> <pre></pre> <code-block></code-block>",
    "<!-- comment --> <svg onload=x><style>*{display:none}</style>",
    "std::vector<int> and <think>",
    r"\(a_1 * b_2 * \unknown<b>\) is not TeX, nor is $HOME/$USER",
]


def test_markup_stays_text(page, server):
    text = "\n\n".join(MARKUP)
    server.replies.append([delta(reasoning_content=text), *pieces(text), *ending()])
    send(page, text)
    assert finished(page).locator("p").all_text_contents() == MARKUP
    page.locator("summary").click()
    expect(page.locator(".reasoning p")).to_have_text(MARKUP)
    assert page.locator(".bubble").text_content() == text
    assert set(page.locator(".markdown *, .bubble *").evaluate_all("all => all.map(e => e.tagName)")) == {
        "P",
        "VAR",
    }
    expect(page.locator("#conversations a")).to_contain_text(MARKUP[0])

    links = "[a](javascript:alert(1)) [b](data:text/html,x) [c](/props) "
    links += '![d<i>](http://chat.test/x.png?"onload="x) '
    reply = chat(
        page, server, "Links", links + '[e](https://chat.test/ "t\\" onclick=\\"x")\n\n```"><b>\nx\n```'
    )
    attributes = "all => all.map(e => [e.textContent, e.getAttributeNames().sort().join(), e.hostname])"
    assert reply.locator("a, img, b, i").evaluate_all(attributes) == [
        *([name, "rel,target", ""] for name in "abc"),
        ["d<i>", "href,rel,target", "chat.test"],
        ["e", "href,rel,target,title", "chat.test"],
    ]
    nested = "> " * 20_000 + "deep"
    assert "deep" in chat(page, server, "Nest", [delta(content=nested), *ending()]).text_content()


def test_markdown_has_its_usual_forms(page, server):
    text = "## Title\n\n3. three\n4. four\n\t- [x] $5 and *$6*\n\n"
    text += "| a | b |\n|---|--:|\n| `<br>` | 1<br>2 |\n\n[x][1]\n\n"
    assert chat(page, server, "Forms", text + "[1]: https://chat.test/").inner_html().replace(
        ' dir="auto"', ""
    ) == (
        '<h2>Title</h2><ol start="3"><li>three</li><li>four<ul><li>☑ $5 and <em>$6</em></li></ul></li></ol>'
        '<table><thead><tr><th>a</th><th align="right">b</th></tr></thead>'
        '<tbody><tr><td><code>&lt;br&gt;</code></td><td align="right">1<br>2</td></tr></tbody></table>'
        '<p><a href="https://chat.test/" target="_blank" rel="noreferrer">x</a></p>'
    )


def test_formulas_become_mathml_without_links_or_images(page, server):
    text = "So $a_1*b_1*c$ and \\(\\frac12\\):\n\n$$\nx\n- y\n$$\n\n"
    text += r"\[ \href{http://chat.test}{z} \includegraphics{http://chat.test/x} \text{<b>} \]"
    reply = chat(page, server, "Sums", text)
    assert reply.locator("math").evaluate_all("all => all.map(e => e.getAttribute('display'))") == [
        *[None] * 2,
        *["block"] * 2,
    ]
    expect(reply.locator("msub")).to_have_text(["a1", "b1"])
    expect(reply.locator("mfrac")).to_be_visible()
    expect(reply.locator("em, li, b, img, mglyph, [href]")).to_have_count(0)


CODE = {
    "xml": '<?xml version="1.0"?>\n<a b="&amp; &lt;">\n  <![CDATA[<c/>]]><!-- d -->\n</a>',
    "html": "<pre></code></pre><script>1 < 2 && x</script>&nbsp;",
    "make": "all:\n\tcc a.c\t# tabs\n\t\n  \tmixed",
    "python": "\nx = 'no\u00a0break'  \n\n\nprint(f'{x} $1 $2 \\(')\n",
    "md": "```js\n\tinner\n```",
    "constructor": "not a language",
}


@pytest.mark.parametrize("host", ["127.0.0.1", "chat.test"])
def test_copy_yields_exactly_the_code(server, open_page, host):
    page = open_page(server.url.replace("127.0.0.1", host))
    assert page.evaluate("isSecureContext") == (host == "127.0.0.1")
    text = "".join(f"````{language}\n{code}\n````\n\n" for language, code in CODE.items())
    text += "1. In a list:\n   ```go\n   {\n   \treturn\n   }\n   ```\n\n"
    text += "> ```\n> \tquoted\n> ```\n\n~~~\n\tunclosed"
    reply = chat(page, server, "Code", text)
    wanted = [*CODE.values(), "{\n\treturn\n}", "\tquoted", "\tunclosed"]
    assert reply.locator("pre").all_text_contents() == wanted
    expect(reply.locator("[data-token~=keyword]")).to_contain_text(["print", "return"])
    for copy, code in zip(button(reply, "Copy code").all(), wanted, strict=True):
        copy.click()
        expect(copy.locator("use")).to_have_attribute("href", "#icon-check")
        assert paste(page) == code
    copy = button(page.locator(".assistant"), "Copy message")
    copy.click()
    expect(copy.locator("use")).to_have_attribute("href", "#icon-check")
    assert paste(page) == text


def test_a_long_reply_keeps_the_selection_and_renders_only_its_end(page, server):
    items = "".join(f"{number}. Item **number** {number} of a long list\n" for number in range(1, 301))
    code = "".join(f"total += {number}  # line {number}\n" for number in range(600))
    stages = [
        "First words.\n\n" + items[:-20],
        items[-20:],
        "\n```python\n" + code,
        "last = 1",
        "\n```\n\nThe",
        " end.",
    ]
    gates = [Event() for _ in stages]
    steps = [step for text, gate in zip(stages, gates, strict=True) for step in [*pieces(text, 200), gate]]
    server.replies.append(steps + ending())
    send(page, "Go on")
    reply = page.locator(".assistant > .markdown")

    def advance(text):
        gates.pop(0).set()
        expect(reply).to_contain_text(text)

    def selected():
        return page.evaluate("getSelection().toString()")

    def select(locator):
        locator.evaluate(
            "e => getSelection().setBaseAndExtent(e.firstChild, 0, e.lastChild, e.lastChild.length)"
        )

    def longest_input(owner, method):
        """From now on, notes the longest text that a library is given."""
        page.evaluate(f"""() => {{
            const original = {owner}.{method};
            {owner}.longest = 0;
            {owner}.{method} = (text, ...rest) => {{
                {owner}.longest = Math.max({owner}.longest, text.length);
                return original(text, ...rest);
            }};
        }}""")
        return lambda: page.evaluate(f"{owner}.longest")

    expect(reply).to_contain_text("Item number 299")
    expect(page.locator(".assistant footer")).to_be_in_viewport()
    select(reply.locator("li").nth(298))
    parsed = longest_input("marked", "parse")
    advance("300 of a long list")
    assert 0 < parsed() < 2500
    assert selected() == "Item number 299 of a long list"

    advance("line 599")
    highlighted = longest_input("Prism", "tokenize")
    advance("last = 1")
    assert 0 < highlighted() < 2500
    assert reply.locator("pre").text_content() == code + "last = 1"
    expect(page.locator(".assistant footer")).not_to_be_in_viewport()  # selecting has stopped the scrolling
    assert selected() == "Item number 299 of a long list"

    select(reply.locator("[data-token=comment]").last)
    advance("The")
    advance("The end.")
    gates.pop().set()
    finished(page)
    assert selected() == "# line 599"
    assert reply.locator("pre").inner_text() == code + "last = 1"
    assert reply.locator("> *").evaluate_all("all => all.map(e => e.tagName)") == [
        "P",
        "OL",
        "CODE-BLOCK",
        "P",
    ]
    button(page, "Scroll to the end").click()
    expect(page.locator(".assistant footer")).to_be_in_viewport()


def test_streamed_markdown_ends_as_it_would_have_whole(page):
    blocks = [
        "# Head",
        "Text *with* `code`",
        "- a\n  - b",
        "1. c\n\n   d",
        "> e",
        "|f|\n|-|\n|g|",
        "$$\nh\n$$",
        "i\n===",
    ]
    blocks += [
        "```js\n/* j\n\n*/ k\n```",
        "- l\n  ```c\n  \tint m;\n  ```",
        "```sh\n" + "echo 'n'\n" * 300 + "```",
    ]
    text = "\n\n".join(random.Random(1).choices(blocks, [8] * 10 + [1], k=250))
    render = """async (text) => {
        const { MarkdownView } = await import("./markdown_view.js");
        const [streamed, whole] = [new MarkdownView(), new MarkdownView()];
        document.body.append(streamed.root, whole.root);
        for (let end = 0; end < text.length; end += 97) streamed.show(text.slice(0, end), true);
        streamed.show(text, true);
        const before = streamed.root.textContent;
        for (const view of [streamed, whole]) view.show(text, false);
        return [before, whole.root.textContent, streamed.root.innerHTML, whole.root.innerHTML];
    }"""
    streamed_text, whole_text, streamed_html, whole_html = page.evaluate(render, text)
    assert "echo" in whole_text
    assert streamed_text == whole_text
    assert streamed_html == whole_html
