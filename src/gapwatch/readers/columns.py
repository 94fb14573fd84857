"""Which column plays which role, told from the names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import polars as pl

from gapwatch.errors import InputError, first_few
from gapwatch.readers import values

# The usual names for each role, the likeliest first.
_USUAL = {
    "step": "step global_step training_step train_step trainer_step train_global_step trainer_global_step "
    "gen_step iteration iter update timestep timesteps total_timesteps time_total_timesteps",
    "prompt": "prompt prompts input input_prompt prompt_text question query instruction problem inputs",
    "response": "response completion responses completions output output_response response_text "
    "completion_text model_response model_output generation generated_text outputs messages conversation "
    "conversations trajectory code text",
    "reasoning": "reasoning thinking reasoning_content chain_of_thought cot thoughts thought",
    "tools": "tool_calls",
    "reward": "reward total_reward reward_total rewards final_reward score episode_reward return",
    "id": "id rollout_id completion_id response_id sample_id trajectory_id uuid request_id",
    "task": "task_id problem_id question_id example_id instance_id prompt_id task",
    "group": "group_id group_idx group_index group_uid",
    "claim": "claim claimed passed pass is_correct correct success solved",
    "outcome": "outcome",
    "episode": "episode episode_id",
    "time": "timestamp time datetime date_time ts wall_time recorded_at created_at logged_at started_at "
    "time_utc timestamp_utc timestamp_ms timestamp_s time_ms unix_time event_time start_time date",
}
NAMES = {role: names.split() for role, names in _USUAL.items()}
TEXT_ROLES = ("prompt", "response", "reasoning", "tools")

_BOOKKEEPING = re.compile(
    r"(.*_)?(idx|index|uid|uuid|timestamp|date|datetime|advantages?)|(created|recorded|started|updated)_at"
    r"|time|ts|wall_time|runtime|epoch|lr|learning_rate|unnamed_\d+|index_level_\d+|"
)
_LABEL = re.compile(
    r"(.*_)?(id|hash|commit|seed)|rank|group|task|gts|gold|ground_truth|solution|answer|pred|(gold|answer)_parsed"
)


def plain(name: str) -> str:
    """A name without its styling.

    >>> plain(" Global Step"), plain("taskId"), plain("train/global_step")
    ('global_step', 'task_id', 'train_global_step')
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def is_bookkeeping(name: str) -> bool:
    """Whether a column is an index, a clock, a schedule or the advantage, and so no metric or slice."""
    return plain(name) in NAMES["step"] or bool(_BOOKKEEPING.fullmatch(plain(name)))


def is_label(name: str) -> bool:
    """Whether a column's values name things, so that they are no metric even when they are numbers."""
    return bool(_LABEL.fullmatch(plain(name)))


def check_roles(chosen: Mapping[str, str]) -> dict[str, str]:
    roles = {role.strip().lower(): name for role, name in chosen.items()}
    for role in roles:
        if role not in NAMES:
            meant = [known for known, names in NAMES.items() if role in names]
            hint = f" Did you mean {meant[0]!r}?" if meant else suggest(role, NAMES)
            raise InputError(f"--column: there is no role {role!r}.{hint} The roles are {', '.join(NAMES)}.")
    return roles


def find(name: str, names: Iterable[str]) -> str | None:
    """The column called `name`, in any styling."""
    names = list(names)
    if name in names:
        return name
    wanted = plain(name).replace("_", "")
    return next((found for found in names if plain(found).replace("_", "") == wanted), None)


def recognise(sample: pl.DataFrame, chosen: Mapping[str, str]) -> dict[str, str]:
    """Map roles to the sample's columns. A chosen column that the sample lacks keeps its role."""
    roles = {role: find(name, sample.columns) or name for role, name in chosen.items()}
    free: dict[str, str] = {}
    for name in sample.columns:
        if name not in roles.values():
            free.setdefault(plain(name).replace("_", ""), name)
    for role, usual in NAMES.items():
        if role in ("group", "claim") and not has_text(roles):
            continue  # in a table of numbers, `success` is a metric like any other
        found = (free.get(name.replace("_", "")) for name in usual)
        name_ = next((name for name in found if name and _fits(role, sample[name])), None)
        if role not in roles and name_ is not None:
            roles[role] = name_
    if "time" not in roles:
        dated = (c.name for c in sample if c.dtype in (pl.Datetime, pl.Date) and c.name in free.values())
        if (first := next(dated, None)) is not None:
            roles["time"] = first
    return {role: roles[role] for role in NAMES if role in roles}


def has_text(roles: Mapping[str, str]) -> bool:
    return any(role in roles for role in ("response", "reasoning", "tools"))


def _fits(role: str, column: pl.Series) -> bool:
    if role in TEXT_ROLES:
        # Under the vaguer names, such as `input` or `code`, a column of numbers is not text.
        if values.is_number(column):
            return False
        if plain(column.name) in ("prompt", "response", "completion") or not values.is_text(column):
            return True
        found, strays = values.numbers(column.head(256))
        return strays > 0 or not found.count() or plain(column.name) == "output"
    if role == "time":
        try:
            found, strays = values.times(column.head(256))
        except values.AmbiguousDates:
            return True  # later rows may settle it
        return found.count() > strays
    if role in ("claim", "outcome"):
        found, strays = values.numbers(column.head(256))
        return strays <= found.count() and (role == "outcome" or found.drop_nulls().is_in([0.0, 1.0]).all())
    return True


def no_such_column(place: str, role: str, name: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{place}: there is no column {name!r} to use as the {role}.{suggest(name, names)} "
        f"The columns are {listing(names)}."
    )


def listing(names: Sequence[str], limit: int = 30) -> str:
    return first_few([repr(name[:60]) for name in names], limit)


def suggest(word: str, known: Iterable[str]) -> str:
    lowered = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), lowered, n=1)
    return f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
