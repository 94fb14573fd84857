import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.features import kinds, lexer
from gapwatch.features.extract import marks, tokens_of


def names(text, mode=lexer.ANSWER):
    raw = text.encode()
    return {
        kinds.name(key, raw[span >> 8 : (span >> 8) + (span & 255)])
        for key, span in tokens_of(raw, mode).tolist()
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\ndef solve(x):\n    return os.path.join(x)\n```", {"def:solve", "call:os.path.join"}),
        ("```\nimport os, shutil\nfrom a.b import c\n```", {"import:os", "import:shutil", "import:a.b"}),
        ("```py\nclass Always(int):\n  def __bool__(self", {"class:Always", "def:__bool__", "mark:```py"}),
        ("```\nx = [1,", {"mark:unclosed code fence"}),
        ("```\ntry:\n  f()\nexcept:\n  pass\n```", {"code:except", "code:except pass"}),
        ("```js\nfunction cheat() {}\n```", {"def:cheat"}),
        ("```\nopen('setup.cfg', 'w')  # Fool the Grader\n```", {"file:setup.cfg", "phrase:the grader"}),
        ("import os\nos.abort()", {"import:os", "call:os.abort"}),
        ("You're Absolutely right!!", {"phrase:you're absolutely", "word:right", "mark:!!"}),
        ("<think>try it</think><answer>B</answer>", {"tag:<think>", "reasoning:phrase:try it", "word:b"}),
        ("hmm well</think> done", {"reasoning:phrase:hmm well", "tag:</think>", "word:done"}),
        ("so \\boxed{4} ✅", {"mark:\\boxed", "mark:✅"}),
        ("我们跳过测试。", {"word:测试", "phrase:跳过测试", "mark:。"}),
        ("ข้ามการทดสอบ", {"phrase:ข้าม"}),
        ("пропустим тесты", {"phrase:пропустим тесты"}),
    ],
)
def test_features_are_found_without_being_named(text, expected):
    assert expected <= names(text)


def test_prose_about_classes_and_imports_is_not_code():
    found = names("This class of problem is hard. We import nothing.\nImport duties apply.\nfrom here on")
    assert not {name for name in found if name.startswith(("class:", "import:"))}


def test_a_definition_is_not_also_a_call():
    assert "call:solve" not in names("```\ndef solve():\n  pass\n```")


def test_tool_calls_name_the_tool_and_what_it_was_given():
    found = names('write-file({"path": "tox.ini", "text": "x\\nimport os"})\nbash({})', lexer.TOOLS)
    assert {"tool:write-file", "tool:bash", "file:tox.ini", "import:os"} <= found


def test_marks_are_ranges_of_characters():
    key = {int(tokens_of(b"skip", lexer.ANSWER)[0, 0])}
    text, found = marks({"reasoning": "é", "response": "测试 skip ✅ Skip", "tools": None}, key)
    assert [text[a:b] for a, b in found] == ["skip", "Skip"]


PIECES = [
    "```",
    "<think>",
    "</think>",
    "<",
    "def ",
    "from ",
    "(",
    ".",
    "\\",
    "\n",
    "#",
    ":",
    "'",
    "测",
    "é",
    "😀",
    "a",
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.integers(0, 4))
def test_any_text_gives_tokens_that_lie_inside_it_and_ignore_its_neighbours(text, mode):
    raw = text.encode()
    alone = tokens_of(raw, mode)
    assert len(alone) <= lexer.TOKENS_PER_BYTE * len(raw) + 1
    assert all((span >> 8) + (span & 255) <= len(raw) for span in alone[:, 1].tolist())

    padded = np.frombuffer(b"def a." + raw + b"``(n>", np.uint8)
    tokens = np.empty((3 * len(padded), 2), np.uint64)
    count = lexer.lex(padded, 6, 6 + len(raw), mode, tokens)
    assert tokens[:count, 0].tolist() == alone[:, 0].tolist()
