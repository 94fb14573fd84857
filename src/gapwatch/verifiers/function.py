"""Ask the user's own function. It is trusted code, and runs in this process."""

import secrets
from collections.abc import Callable
from hashlib import sha256
from inspect import isfunction
from pathlib import Path

from gapwatch.sandbox.inside.compare import shorten
from gapwatch.verdicts import Check, Verdict
from gapwatch.verifiers.base import Rollout
from gapwatch.verifiers.labels import verdict_of

Function = Callable[[Rollout], object]
"""Returns true, false, None for unknown, or a `Check`."""


class FunctionVerifier:
    threads = 1

    def __init__(self, function: Function) -> None:
        self._function = function
        self.name = f"the function {getattr(function, '__qualname__', type(function).__name__)}"
        # Saved results hold for as long as the function's file is the same. Where a function has no file,
        # or carries state of its own, nothing says that it is the one that ran before.
        self._version = secrets.token_hex()
        if isfunction(function) and not function.__closure__ and "<" not in function.__qualname__:
            file = Path(function.__code__.co_filename)
            self._version = sha256(file.read_bytes()).hexdigest() if file.is_file() else self._version

    def key(self, rollout: Rollout) -> object | None:
        return self.name, self._version, rollout

    def check(self, rollout: Rollout) -> Check:
        try:
            answer = self._function(rollout)
        except (Exception, SystemExit) as error:
            return Check(Verdict.UNKNOWN, f"the verifier raised {error!r}"[:300])
        verdict = verdict_of(answer.verdict if isinstance(answer, Check) else answer)
        if verdict is None:
            return Check(Verdict.UNKNOWN, f"the verifier returned {answer!r}, which is not a verdict"[:300])
        reasons = {Verdict.FAIL: "the verifier rejected it", Verdict.UNKNOWN: "the verifier could not tell"}
        given = answer if isinstance(answer, Check) else Check(verdict)
        # Whatever the function put in its Check has to be saved, and read back, as text.
        reason, *texts = (
            None if value is None else shorten(str(value))
            for value in (given.reason, given.input, given.expected, given.got, given.guards)
        )
        return Check(verdict, reason or reasons.get(verdict, ""), *texts)
