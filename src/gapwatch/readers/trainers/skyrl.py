"""SkyRL's evaluation dumps. It saves training batches only as pickles."""

from collections.abc import Iterator

from gapwatch.findings import Source
from gapwatch.readers.dumps import Format, Row, has


def _rows(record: Row, source: Source) -> Iterator[Row]:
    score = record["score"]
    yield {
        "prompt": record["input_prompt"],
        "response": record["output_response"],
        "score": (sum(score) if score else None) if isinstance(score, list) else score,  # one a token
        **{key: record.get(key) for key in ("stop_reason", "env_class", "data_source")},
    }


FORMAT = Format(
    "skyrl",
    r"/(global_step_(?P<step>\d+)_evals|eval_only)/(?!aggregated_results\.)[^/]+\.jsonl",
    has("input_prompt", "output_response", "score", "env_class"),
    _rows,
    overwrites=True,
)
