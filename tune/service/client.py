"""The service's client. It needs neither Ray nor the extra `service`."""

import io
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import httpx

from seqml.errors import InputError
from tune.records.manifest import check_name, check_names, check_trial_id
from tune.records.status import ACTIVE, Counts, Receipt, Status
from tune.service import DEFAULT_PORT
from tune.service.own_servers import own_address
from tune.service.tokens import check_token, given_token, kept_token, token_file
from tune.spec.sweep_file import Source, read_source
from tune.spec.yaml_text import MAX_BYTES, plain

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Names = str | Iterable[str]
Metrics = str | Iterable[str] | None

POLL_SECONDS = 1.0
ABSENCE_SECONDS = 600.0
"""How long those who wait for a sweep also wait for a server that has gone."""
CHECKING = httpx.Timeout(None, connect=10)
"""To check a sweep, the server may have to decode a data set."""
WHICH_TOKEN = "Set SEQML_TOKEN to the one that `seqml serve` names at its start."


class Unreachable(InputError):
    """The server does not answer."""


class Client:
    """A client of the service.

    Whatever the server refuses, and a server that cannot be reached, raises `seqml.InputError`.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._named = server or os.environ.get("SEQML_SERVER")
        server = (self._named or f"127.0.0.1:{DEFAULT_PORT}").strip()
        self.url = (server if "://" in server else f"http://{server}").rstrip("/")
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
            raise InputError(
                f"{server!r:.80} is not a server's address, such as http://127.0.0.1:{DEFAULT_PORT}"
            )
        token = (token and token.strip()) or given_token()
        self._token = token and check_token(token, "SEQML_TOKEN")
        # Without TLS, a proxy that the environment names would read the token.
        proxied = url.scheme == "https" and url.host not in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(timeout=httpx.Timeout(600, connect=10), trust_env=proxied)

    def submit(
        self,
        source: Source,
        *,
        overrides: Iterable[str] = (),
        name: str | None = None,
        stale: str | None = None,
    ) -> Receipt:
        """Submit a sweep file, a preset, or a mapping shaped like a sweep file. Return once it is checked."""
        file = None
        if isinstance(source, Mapping):
            text = json.dumps(plain(source, "The sweep"), ensure_ascii=False).encode(
                errors="backslashreplace"
            )
        else:
            path, text = read_source(source)
            file = path.name
        if len(text) > MAX_BYTES:
            raise InputError(f"{file or 'The sweep'} is larger than the limit of {MAX_BYTES // 1024} KiB")
        edits = [overrides] if isinstance(overrides, str) else list(overrides)
        given = {"name": name, "file": file, "override": edits, "stale": stale and str(stale)}
        parameters = {key: value for key, value in given.items() if value is not None}
        answer = self._request("POST", "/api/sweeps", params=parameters, content=text, timeout=CHECKING)
        return Receipt.model_validate_json(answer.content)

    def status(self, name: str) -> Status:
        return Status.model_validate_json(self._get(name).content)

    def statuses(self) -> list[Status]:
        return [Status.model_validate(item) for item in self._request("GET", "/api/sweeps").json()]

    def sweeps(self) -> "pd.DataFrame":
        """Return a row for each sweep."""
        import pandas as pd

        columns = ["name", "state", "total", *Counts.model_fields, "fraction", "seconds_left", "error"]
        return pd.DataFrame(
            [dict(status) | dict(status.counts) for status in self.statuses()], columns=columns
        )

    def wait(self, name: str, timeout: float | None = None) -> Status:
        """Wait until the sweep has finished, failed or stopped.

        Raise TimeoutError after `timeout` seconds.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        status = self.status(name)
        while status.state in ACTIVE:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The sweep {name!r} is still {status.state}")
            time.sleep(POLL_SECONDS)
            status = self._retry(lambda: self.status(name), deadline)
        return status

    def stop(self, name: str, cell: int | None = None) -> Status:
        """Stop the sweep, and wait until it has. With `cell`, a row of the summary, cancel only that."""
        if cell is None:
            self._request("POST", f"/api{_path(name)}/stop")
            return self.wait(name)
        if isinstance(cell, bool) or not isinstance(cell, Integral):
            raise InputError(f"cell must be a row of the summary, counted from 0, not {cell!r:.60}")
        return Status.model_validate_json(
            self._request("POST", f"/api{_path(name)}/cells/{cell}/cancel").content
        )

    def resume(self, name: str, *, stale: str | None = None) -> Receipt:
        """Go on with a stopped sweep, retry its failed trials, and take up its cancelled cells."""
        parameters = {"stale": str(stale)} if stale else {}
        answer = self._request("POST", f"/api{_path(name)}/resume", params=parameters, timeout=CHECKING)
        return Receipt.model_validate_json(answer.content)

    def table(
        self, name: Names, view: str = "summary", *, metrics: Metrics = None, **layout: Any
    ) -> "pd.DataFrame":
        """Return the summary, or another view of `seqml table`, as `tune.load` would give it."""
        return _frame(self.export(name, view, "parquet", metrics=metrics, **layout))

    def trials(self, name: Names) -> "pd.DataFrame":
        return _frame(self._table(name, "/trials", format="parquet").content)

    def export(
        self,
        name: Names,
        view: str,
        form: str,
        width: int = 120,
        *,
        metrics: Metrics = None,
        rows: str | None = None,
        columns: str | None = None,
        decimals: int | None = None,
    ) -> bytes:
        """Return a table in one of the formats of `seqml table`, or as "text" or "json"."""
        if not (metrics is None or isinstance(metrics, str)):
            metrics = ",".join(metrics)
        options = {"metrics": metrics, "rows": rows, "columns": columns, "decimals": decimals}
        given = {key: value for key, value in options.items() if value is not None}
        return self._table(name, "/table", view=view, format=str(form), width=width, **given).content

    def report(self, name: str) -> str:
        return self._get(name, "/report").text

    def logs(self, name: str) -> str:
        return self._log(name, 0)[0]

    def trial_logs(self, trial_id: str) -> str:
        """Return what a trial has printed so far, and its traceback if it has failed.

        The id may be a prefix.
        """
        return self._request("GET", f"/api/trials/{check_trial_id(trial_id)}/logs").text

    def follow(self, name: str, offset: int = 0) -> Iterator[str]:
        """Yield the log from that byte on, piece by piece, until the sweep is no longer running."""

        def look() -> tuple[bool, str, int]:
            return self.status(name).state in ACTIVE, *self._log(name, offset)

        active, text, offset = look()
        yield text
        while active:
            time.sleep(POLL_SECONDS)
            active, text, offset = self._retry(look)
            yield text

    def page(self, name: str) -> str:
        """Return the address of the sweep's live page."""
        return self.url + _path(name)

    def _log(self, name: str, offset: int) -> tuple[str, int]:
        pieces = []
        while (answer := self._get(name, "/logs", offset=offset)).content:
            pieces.append(answer.text)
            offset = int(answer.headers["X-Next-Offset"])
        return "".join(pieces), offset

    def _retry(self, ask: Callable[[], T], deadline: float = math.inf) -> T:
        deadline, said = min(deadline, time.monotonic() + ABSENCE_SECONDS), False
        while True:
            try:
                return ask()
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                if not said:
                    print(f"Waiting for {self.url} to come back", file=sys.stderr, flush=True)
                said = True
                time.sleep(POLL_SECONDS)

    def _table(self, names: Names, part: str, **parameters: Any) -> httpx.Response:
        if isinstance(names, str) or not isinstance(names, Iterable):
            return self._get(names, part, **parameters)
        return self._request("GET", f"/api{part}", params={"sweep": check_names(names), **parameters})

    def _get(self, name: str, part: str = "", **parameters: Any) -> httpx.Response:
        return self._request("GET", f"/api{_path(name)}{part}", params=parameters)

    def _destination(self) -> tuple[str, str]:
        """Return the address and the token for one request, since a port may change hands between two.

        A token that the user gave goes to a server that they named. All else needs one that they are running.
        """
        if self._named and self._token:
            return self.url, self._token
        url = httpx.URL(self.url)
        address = own_address(url.host, url.port or {"http": 80, "https": 443}[url.scheme])
        if address is None:
            advice = "set SEQML_TOKEN" if self._named else "set SEQML_SERVER and SEQML_TOKEN"
            raise Unreachable(
                f"You are running no `seqml serve` at {self.url}. Start one, or {advice} for a server that "
                "runs elsewhere or as another user."
            )
        if not (token := self._token or kept_token()):
            raise InputError(f"{self.url} needs a token. {WHICH_TOKEN}")
        return str(url.copy_with(host=address)), check_token(token, str(token_file()))

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        url, token = self._destination()
        try:
            answer = self._http.request(
                method, url + path, headers={"Authorization": f"Bearer {token}"}, **options
            )
        except httpx.TransportError as error:
            reason = str(error).rstrip(".") or "it gave no answer in time"
            raise Unreachable(f"Cannot reach {self.url}: {reason}. Is `seqml serve` running there?") from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InputError(f"Cannot send that name or those overrides: {error}") from None
        if "X-Seqml-Version" not in answer.headers:  # a proxy's answer, or another program's
            raise Unreachable(f"{self.url} answers {answer.status_code}, and not as `seqml serve` does.")
        if answer.status_code == 401:
            raise InputError(f"{self.url} does not accept this token. {WHICH_TOKEN}")
        if not answer.is_success:
            raise InputError(answer.json()["detail"])
        return answer


def _path(name: str) -> str:
    return f"/sweeps/{quote(check_name(name), safe='')}"


def _frame(content: bytes) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_parquet(io.BytesIO(content))
