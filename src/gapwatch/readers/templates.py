"""Turns in a conversation that was logged as flat text, told apart by its chat template's marks.

The templates known are ChatML (Qwen and many others), Llama 3's and Gemma's. The patterns suit both Python's
engine and Polars'.
"""

import re

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers.log import note, skip

_END = r"(?:<\|im_end\|>|<\|eot_id\|>|<\|eom_id\|>|<end_of_turn>)"
_START = r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)"
_POLICY = rf"{_START}(?:assistant|model)(?:<\|end_header_id\|>\n)?\n"
# Generation stops at the end mark, so a turn that follows one is not something that the policy made up.
_OTHERS = rf"(?s){_END}\s*{_START}(?:user|tool|system|ipython|environment).*?(?:{_POLICY}|\z)"
# With special tokens removed, role names remain as words, and a tool's result keeps its tags.
_BARE_RESULT = r"(?s)\n?(?:user|tool)\n<tool_response>.*?</tool_response>\s*(?:assistant\n|\z)"
_BARE_TURN = r"(?s)\nuser\n.*\nassistant\n"
REPLY = "<|im_start|>assistant\n"
_MARKED = rf"{_END}|</tool_response>|\nassistant\n"


def own_turns(responses: pl.Series, source: Source) -> pl.Series:
    """The responses without the turns of tools and users, and without the closing end mark."""
    marked = responses.str.contains(_MARKED).arg_true()
    if not len(marked):
        return responses
    given = responses.gather(marked)
    own = given.str.replace_all(_OTHERS, "\n\n").str.replace_all(_BARE_RESULT, "\n\n")
    skip(source, "turns of tools or users, cut from this many responses", int((own != given).sum()))
    if own.str.contains(_BARE_TURN).any():
        note(
            source,
            "Some responses hold the lines `user` and `assistant`. With special tokens removed, a user's "
            "turn cannot be told from one that the policy made up, so they count as the policy's.",
        )
    return responses.clone().scatter(marked, own.str.replace(rf"{_END}\s*\z", ""))


def turn_starts(text: str) -> list[int]:
    """Where the text of each of the policy's turns begins."""
    return [found.end() for found in re.finditer(_POLICY, text)]


def awaits_reply(prompt: str) -> bool:
    """Whether a prompt ends where a turn of the policy begins."""
    starts = turn_starts(prompt)
    return bool(starts) and not re.sub(r"</?think>|\s", "", prompt[starts[-1] :])
