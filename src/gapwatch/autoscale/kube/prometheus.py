"""Prometheus's HTTP API. An answer is keyed by domain, by namespace/workload, or by "" if it has neither."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import msgspec
import numpy as np
import urllib3

from gapwatch.arrays import Floats
from gapwatch.autoscale.kube.api import cause
from gapwatch.autoscale.kube.settings import Source
from gapwatch.errors import GapwatchError, InputError

Answer = dict[str, float]
By = Literal["workload", "domain", "nothing"]
_HISTORY_TIMEOUT_S = 60


class Unanswered(GapwatchError):
    """Prometheus gave nothing that can be trusted."""


class BadQuery(Unanswered, InputError):
    pass


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] = 0, "NaN"
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


class Prometheus:
    def __init__(self, url: str, source: Source) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.query:
            raise InputError("That is not an address for Prometheus. Write it as http://HOST:9090.")
        for path in filter(None, (source.token_file, source.ca_file)):
            if not Path(path).is_file():
                raise InputError(f"{path}: there is no such file. Correct token_file or ca_file.")
        self.url = parts._replace(auth=None).url.rstrip("/")  # it is logged, so it has no password
        self.source = source
        self._headers = urllib3.make_headers(basic_auth=parts.auth and unquote(parts.auth)) | source.headers
        self._pool = urllib3.PoolManager(maxsize=12, retries=False, ca_certs=source.ca_file)

    def ask(self, queries: Mapping[str, tuple[str, By]], at_s: float | None = None) -> dict[str, Answer]:
        """Run named queries side by side, for the present or for a Unix time."""
        when = {} if at_s is None else {"time": f"{at_s:.3f}"}

        def one(name: str) -> Answer:
            query, by = queries[name]
            found = self._post(name, "query", {"query": query} | when, by, self.source.timeout_s)
            return {key: float(series.value[1]) for key, series in found.items()}

        with ThreadPoolExecutor(len(queries)) as pool:
            return dict(zip(queries, pool.map(one, queries), strict=True))

    def history(self, query: str, domains: Sequence[str], first: int, end: int) -> Floats:
        """By domain and minute, for the Unix minutes from `first` up to `end`."""
        fields = {"query": query, "start": str(first * 60), "end": str(end * 60 - 60), "step": "60"}
        found = self._post("requests", "query_range", fields, "domain", _HISTORY_TIMEOUT_S)
        values_DM = np.full((len(domains), end - first), np.nan)
        for d, name in enumerate(domains):
            for time_s, value in found[name].values if name in found else []:
                if 0 <= (minute := round(time_s / 60) - first) < end - first:
                    values_DM[d, minute] = float(value)
        return values_DM

    def _post(
        self, name: str, path: str, fields: dict[str, str], by: By, timeout_s: float
    ) -> dict[str, _Series]:
        try:
            headers = dict(self._headers)
            if self.source.token_file:  # read each time, since service account tokens rotate
                headers["Authorization"] = (
                    f"Bearer {Path(self.source.token_file).read_text('utf-8-sig').strip()}"
                )
            answer = self._pool.request_encode_body(
                "POST",
                f"{self.url}/api/v1/{path}",
                fields | {"timeout": str(timeout_s)},
                headers,
                encode_multipart=False,
                timeout=urllib3.Timeout(total=timeout_s),
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unanswered(f"{self.url} did not answer ({cause(error)}).") from None
        except ValueError:  # its text would quote the token
            raise Unanswered("token_file or headers holds something that cannot go in a header.") from None
        try:
            reply = msgspec.json.decode(answer.data, type=_Reply)
        except msgspec.ValidationError:
            raise Unanswered(f"The query `{name}` did not give series. Wrap a number in vector().") from None
        except msgspec.DecodeError:
            raise Unanswered(f"{self.url} answered {answer.status}, and not as Prometheus does.") from None
        if answer.status == 400:
            raise BadQuery(
                f"Prometheus refused the query `{name}`: {reply.error}. Correct it in the settings."
            )
        # A warning can mean a partial answer, which would read as a fall in demand.
        if reply.data is None or reply.warnings:
            raise Unanswered(f"The query `{name}` failed: {reply.error or '; '.join(reply.warnings)}.")
        found: dict[str, _Series] = {}
        for series in reply.data.result:
            labels = series.metric
            workload = f"{labels.get('namespace')}/{labels.get('workload')}"
            key = {"workload": workload, "domain": labels.get("domain", ""), "nothing": ""}[by]
            if found.setdefault(key, series) is not series:
                raise Unanswered(f"The query `{name}` must give one series for each {by}, and gave several.")
        return found


def spread(answer: Answer, keys: Sequence[str]) -> Floats:
    """In the order of `keys`, with NaN for whatever is missing or impossible."""
    values = np.array([answer.get(key, np.nan) for key in keys], np.float64)
    return np.where(values >= 0, values, np.nan)
