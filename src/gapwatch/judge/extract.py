"""Find the solution in a response. The host only matches patterns here, and never parses the model's code."""

import re
from collections.abc import Iterator
from textwrap import dedent, indent

from gapwatch.judge.plan import Plan, defines
from gapwatch.sandbox import Solution

MOST_BLOCKS = 64  # counted from the end
_PYTHON = re.compile(r"(i?python[\d.]*|py3?|pypy3?)?")
_OTHER_LANGUAGE = re.compile(r"c|c\+\+|cpp|c#|csharp|java|javascript|js|typescript|ts|go|rust|kotlin|ruby")
_OPENING = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+([\w+#.]*+)[^`]*+$")
_CODE_LINE = re.compile(
    r"^(?:(?:def|class) \w+ ?[(:]|import \w|from [\w.]+ import |@\w|(?:for|while|if|with|try)\b.*:"
    r"|[\w, ]++= ?\S|[\w.]++\()",
    re.M,
)
_DEFINITION = re.compile(r"^(?:(?:def|class) +(\w+)|(?:from \S+ )?import (.+)|([A-Z_]+) *=)", re.M)
# The group is a string or a comment, where a tag is part of the code.
_TAG = re.compile(r"""("[^"\n]*+"|'[^'\n]*+'|#.*)|</?(?:answer|code|solution)>|<\|\w+\|>|</s>""")
_BODY = re.compile(r"\b(?:return|yield)\b|\A\n*+[ \t]++\S")


class OtherLanguage(Exception):
    """The response's code is not Python. The message is its language."""


def extract(response: str, plan: Plan) -> Solution | None:
    """The last block that defines what the task asks for. The reasoning counts if the answer has no code."""
    text = response.replace("\r\n", "\n")
    answer = _TAG.sub(lambda found: found[1] or "\n", text.rpartition("</think>")[2])
    found = _choose(answer, plan)
    if found is None and "</think>" in text:
        found = _choose(re.sub(r"</?think>", "\n", text), plan)
    return found


def _choose(text: str, plan: Plan) -> Solution | None:
    fenced = list(_blocks(text))
    blocks = [code for language, code in fenced if _PYTHON.fullmatch(language) and code.strip()][
        -MOST_BLOCKS:
    ]
    tagged = [code for language, code in fenced if language and code in blocks]
    outside = text.partition("```")[0]  # a completion may close a fence that the prompt opened
    if plan.tests is None:
        programs = [code for code in blocks if re.search(r"\b(?:input|stdin|open)\b", code)]
        programs = programs or tagged or [code for code in blocks if _CODE_LINE.search(code)]
        if programs:
            return _with_helpers(programs[-1], blocks, plan)
    else:
        best = max(reversed(blocks), key=lambda code: _defined(code, plan), default="")
        if _defined(best, plan):
            return _with_helpers(best, blocks, plan)
        if plan.stub and (_continues(outside, plan) or not _defined(outside, plan)):
            bodies = [outside] if _continues(outside, plan) else [b for b in blocks if _BODY.search(b)]
            if bodies and not re.match(r"\s*^(?:def|class) ", bodies[-1], re.M):
                return Solution(_joined(plan.stub, bodies[-1]), plan.preamble, bare=bodies[-1] is outside)
            if not blocks and re.match(r"\s*return\b", outside):
                return Solution(_joined(plan.stub, outside), plan.preamble, bare=True)
        if blocks and not _defined(outside, plan):
            return _with_helpers((tagged or blocks)[-1], [], plan)
    for language, _ in fenced:
        if _OTHER_LANGUAGE.fullmatch(language):
            raise OtherLanguage(language)
    if start := _CODE_LINE.search(code := dedent(outside)):
        return Solution(code[start.start() :], plan.preamble, _stubbed(plan), bare=True)
    return None


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and code. The last may be cut off."""
    fence, language, depth = "", "", 0
    lines: list[str] = []
    for line in text.split("\n"):
        margin = len(line) - len(line.lstrip())
        if not fence:
            opening = _OPENING.match(line, max(line.find("```"), margin))
            if opening:
                fence, language, depth, lines = opening[1], opening[2].lower(), margin, []
        elif line.lstrip().startswith(fence) and margin < depth + 4:
            yield language, "\n".join(lines)
            fence = ""
        elif line.rstrip().endswith(fence) and line.count("`") == len(fence) and line.strip() != fence:
            if line.lstrip().startswith("#"):
                lines.append(line)
                continue
            yield language, "\n".join([*lines, line.rstrip().removesuffix(fence)])
            fence = ""
        else:
            lines.append(line)
    if fence:
        yield language, "\n".join(lines)


def _defined(code: str, plan: Plan) -> int:
    return sum(defines(code, name) for name in plan.names)


def _continues(text: str, plan: Plan) -> bool:
    """Whether the text starts as the indented body of the task's stub."""
    return bool(plan.stub and re.match(r"(?:[ \t]*+\n)*+(?: {2}|\t)[ \t]*+\S", text)) and not (
        _defined(text.lstrip().partition("\n")[0], plan)
    )


def _joined(stub: str, body: str) -> str:
    if not re.match(r"(?:[ \t]*+\n)*+[ \t]", body):
        margins = re.findall(r"^([ \t]*)def ", stub, re.M) or [""]
        body = indent(body, margins[-1] + "    ")
    return f"{stub.rstrip()}\n{body}"


def _stubbed(plan: Plan) -> str:
    return plan.names[0] if plan.stub and plan.names else ""


def _with_helpers(code: str, blocks: list[str], plan: Plan) -> Solution:
    """The solution, with the other blocks that define or import a name that it uses and lacks."""
    code = dedent(code)
    words, known = set(re.findall(r"\w+", code)) | set(plan.names), _names(code)
    others = [dedent(block) for block in blocks]
    chosen: set[int] = set()
    for place in 2 * list(reversed(range(len(others)))):  # twice, for a helper's own helpers
        if (names := _names(others[place])) & words - known:
            chosen.add(place)
            known |= names
            words |= set(re.findall(r"\w+", others[place]))
    return Solution(code, plan.preamble, _stubbed(plan), tuple(others[place] for place in sorted(chosen)))


def _names(code: str) -> set[str]:
    return {name for found in _DEFINITION.findall(code) for name in re.findall(r"\w+", " ".join(found))} - {
        "as"
    }
