"""Send an announcement to a command or a webhook that the user named."""

import json
import os
import signal
import subprocess
import urllib.request
from collections.abc import Callable
from functools import partial
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from gapwatch.errors import GapwatchError, InputError

COMMAND_LIMIT_S, WEBHOOK_LIMIT_S = 60, 10

Hook = Callable[[dict[str, Any]], None]


class Undelivered(GapwatchError):
    """A hook failed. The message never holds the URL or the command, as either may hold a secret."""


def hooks(command: str | None, webhook: str | None) -> dict[str, Hook]:
    found: dict[str, Hook] = {}
    if command:
        found["command"] = partial(_run, command)
    if webhook:
        try:
            parts = urlsplit(webhook.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                "The webhook is not a usable URL. Write it as https://HOST/PATH, with no user name."
            )
        found["webhook"] = partial(_post, webhook.strip())
    return found


def _run(command: str, alert: dict[str, Any]) -> None:
    try:
        # Its output goes to standard error, which keeps --json clean.
        child = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, stdout=2, start_new_session=True)
    except OSError as error:
        raise Undelivered(error.strerror) from None
    with child:
        try:
            child.communicate(json.dumps(alert).encode() + b"\n", COMMAND_LIMIT_S)
        except subprocess.TimeoutExpired:
            if hasattr(os, "killpg"):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            raise Undelivered(f"it ran for over {COMMAND_LIMIT_S} s") from None
    if child.returncode:
        raise Undelivered(f"exit code {child.returncode}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST becomes a GET, which would pass for a delivery."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(url: str, alert: dict[str, Any]) -> None:
    text = inert(f"gapwatch, {alert['run']}, step {alert['step']}: {alert['text']}")
    body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "alert": alert}
    headers = {"Content-Type": "application/json", "User-Agent": "gapwatch"}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=WEBHOOK_LIMIT_S).close()
    except HTTPError as error:
        error.close()
        raise Undelivered(f"HTTP {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise Undelivered(getattr(cause, "strerror", None) or type(cause).__name__) from None


def inert(text: str) -> str:
    r"""Text that mentions nobody and links nowhere in a chat.

    >>> inert("<!channel> @here http://a")
    '&lt;!channel&gt; @\u200bhere http:\u200b//a'
    """
    return escape(text, quote=False).replace("@", "@\u200b").replace("://", ":\u200b//")
