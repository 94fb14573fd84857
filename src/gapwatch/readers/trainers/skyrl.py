"""SkyRL's evaluation dumps. It saves training batches only as pickles."""

from collections.abc import Iterator

from gapwatch.findings import Source
from gapwatch.readers.dumps import Format, Row, has
from gapwatch.readers.values import number


def _rows(record: Row, source: Source) -> Iterator[Row]:
    if isinstance(score := record["score"], list):  # one a token
        score = sum(map(number, score)) if score else None
    yield {
        "prompt": record["input_prompt"],
        "response": record["output_response"],
        "score": score,
        **{key: record.get(key) for key in ("stop_reason", "env_class", "data_source")},
    }


FORMAT = Format(
    "skyrl",
    r"/(global_step_(?P<step>\d+)_evals|eval_only)/(?!aggregated_results\.)[^/]+\.jsonl",
    has("input_prompt", "output_response", "score", "env_class"),
    _rows,
    overwrites=True,
    own_text=False,
)
