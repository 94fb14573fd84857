"""Progress on standard error, where a person is watching."""

import sys
from collections.abc import Iterable, Iterator


def progress_bar(amounts: Iterable[int], total: int | None, unit: str) -> Iterator[int]:
    """Pass `amounts` through, showing their running sum once the work has taken a moment."""
    if not sys.stderr.isatty():
        yield from amounts
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=f" {unit}", unit_scale=True, delay=1, leave=False) as bar:
        for amount in amounts:
            bar.update(amount)
            yield amount
