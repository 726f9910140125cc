"""Users' text in a plan's Markdown."""

import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.client import write_files
from tpi import text
from tpi.plan import render


def _html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@given(st.lists(st.sampled_from([*"\\`*_[]()<>&|~!#-+=1.: \n\x1b@$a", "<b>", "](x)", "&lt;", "    "])).map("".join))
def test_any_text_stays_one_line_of_text_in_markdown(words):
    shown = re.fullmatch(r"<ul>\n<li>([^<]*)</li>\n</ul>\n", _html(f"- {render.escape(words)}"))
    assert html.unescape(shown[1]).replace("\u2060", "") == text.printable(words).replace("\n", " ").strip()


def test_users_text_cannot_become_markup_or_a_mention(train):
    nasty = "</details><img src=x> @everyone #1 [a](https://example.com) \x1b[2J"
    write_files(train.cwd, {"site/a.py": "```\n</details><img src=x>\n````\n"})
    train.edit_stack("train", name=nasty, deploys="site/a.py")
    page = _html(train.tpi("plan", "--base", "HEAD", "--format", "markdown"))
    assert not re.search(r"<img|<a |@everyone|#1|https://|\x1b", page)
    assert page.count("</details>") == 1
    assert "\x1b" not in train.tpi("plan", "--base", "HEAD")
