"""The API server, through the official client. Answers are decoded by msgspec, which skips what is unused."""

import os
import re
import time
from typing import Any, TypeVar

import msgspec
import urllib3
import yaml
from kubernetes import client, config

from gapwatch.errors import GapwatchError, InputError

MANAGER = "gapwatch"
TIMEOUT_S = 5.0
CONFLICT, GONE, THROTTLED = 409, 404, 429
_Answer = TypeVar("_Answer")


class ApiError(GapwatchError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0: there was no answer


class Wire(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Part of a Kubernetes object."""


class _Status(Wire, frozen=True):
    message: str


def checked_name(name: str, what: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,250}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot be {what}. Use lower-case letters, digits and hyphens.")
    return name


class Api:
    """A connection to the cluster that was named. Unless it is `writable`, it sends only GET."""

    def __init__(
        self, context: str | None, kubeconfig: str | os.PathLike[str] | None, in_cluster: bool, writable: bool
    ) -> None:
        if bool(context) == in_cluster or (in_cluster and kubeconfig):
            raise InputError(
                "Name the cluster, with either --context NAME or, in a pod, --in-cluster. "
                "The current context is never assumed."
            )
        settings, path = client.Configuration(), os.fspath(kubeconfig) if kubeconfig else None
        try:
            if in_cluster:
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(path, context, settings, persist_config=False)
        except (config.ConfigException, yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
            if in_cluster:
                raise InputError(f"--in-cluster: {error} Outside a pod, use --context NAME.") from None
            # A YAML error quotes the line, which may hold a token.
            cause = error if isinstance(error, config.ConfigException) else "it is not a valid kubeconfig"
            raise InputError(
                f"Could not load the context {context!r} from {path or 'your kubeconfig'}: {cause}. "
                "`kubectl config get-contexts` lists them."
            ) from None
        settings.retries = False  # a late write is worse than none, and the next tick tries again
        self._client, self.writable = client.ApiClient(settings), writable
        self.host: str = settings.host
        self.throttled_until_s = 0.0  # on the monotonic clock

    def get(self, path: str, kind: type[_Answer], **query: str) -> _Answer:
        return self._call("GET", path, kind, query, None)

    def patch(self, path: str, kind: type[_Answer], body: dict[str, Any]) -> _Answer:
        """A JSON merge patch. If it holds a resourceVersion that has passed, it fails with CONFLICT."""
        if not self.writable:
            raise RuntimeError("A write was attempted in shadow mode.")
        return self._call("PATCH", path, kind, {"fieldManager": MANAGER}, body)

    def _call(self, method: str, path: str, kind: type[_Answer], query: dict[str, str], body: Any) -> _Answer:
        headers = {"Accept": "application/json", "Content-Type": "application/merge-patch+json"}
        request = self._client.param_serialize(
            method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
        )
        try:
            answer = self._client.call_api(*request, _request_timeout=TIMEOUT_S)
            data = answer.read()
            if answer.status == 200:
                return msgspec.json.decode(data, type=kind)
        except (urllib3.exceptions.HTTPError, client.ApiException, msgspec.DecodeError) as error:
            raise ApiError(f"The API server at {self.host} gave no usable answer ({cause(error)}).") from None
        if answer.status == THROTTLED:
            wait = answer.headers.get("Retry-After", "")
            self.throttled_until_s = time.monotonic() + (min(int(wait), 30) if wait.isdecimal() else 1)
        try:
            message = msgspec.json.decode(data, type=_Status).message
        except msgspec.DecodeError:
            message = answer.reason
        remedy = " deploy/rbac.yaml grants what is needed." if answer.status == 403 else ""
        raise ApiError(f"The API server answered {answer.status}: {message}.{remedy}", answer.status)


def cause(error: Exception) -> str:
    """Why a request failed, without the object addresses that make equal failures look different."""
    return re.sub(r"<[^>]* at 0x[0-9a-f]+>[:,] ", "", " ".join(str(error).split()))
