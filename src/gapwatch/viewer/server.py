"""An HTTP server on the loopback address that answers only its own page."""

import logging
import re
import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, NamedTuple

import msgspec

from gapwatch.audit.folder import REPORT
from gapwatch.errors import InputError
from gapwatch.viewer.pages import Edit, Pages, asset
from gapwatch.viewer.query import Query

ADDRESS = "127.0.0.1"
MOST_BODY_BYTES = 65_536

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for an SSH tunnel
_CLOSED = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_PAGE_POLICY = f"{_CLOSED}; script-src 'self'; style-src 'self'; connect-src 'self'"
_REPORT_POLICY = f"{_CLOSED}; style-src 'unsafe-inline'; sandbox"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASSETS = {"view.css": "text/css", "view.js": "text/javascript"}


class Reply(NamedTuple):
    body: bytes
    kind: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK
    headers: dict[str, str] | None = None


def _refusal(status: HTTPStatus, why: str) -> Reply:
    return Reply(why.encode(errors="replace"), "text/plain", status)


class Server(ThreadingHTTPServer):
    """Every path starts with `token`. A cookie would not do, as other local ports are sent it too."""

    allow_reuse_address = sys.platform != "win32"  # where it would let two servers share a port
    request_queue_size = 64

    def __init__(self, pages: Pages, port: int) -> None:
        self.pages, self.token = pages, secrets.token_urlsafe(24)
        self.tickets: set[str] = set()
        super().__init__((ADDRESS, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of the host's name, which can stall

    def address(self, secret: str) -> str:
        return "http://{}:{}/{}/".format(*self.socket.getsockname(), secret)

    def ticket(self) -> str:
        """An address that leads to the page once. Other users can read a browser's command line."""
        self.tickets.add(ticket := secrets.token_urlsafe(24))
        return self.address(ticket)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # the page drops requests that are out of date
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            reply = self._reply()
        except (InputError, msgspec.DecodeError) as error:
            reply = _refusal(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            logging.getLogger("gapwatch").exception("The viewer could not answer a request.")
            reply = _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, f"The audit could not be read: {error}")
        self.send_response(reply.status)
        own = {
            "Content-Type": f"{reply.kind}; charset=utf-8",
            "Content-Length": str(len(reply.body)),
            "Content-Security-Policy": _PAGE_POLICY,
        }
        for name, value in (_HEADERS | own | (reply.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing, as each line would hold the token."""

    def _is_own(self, route: str) -> bool:
        """Whether the request comes from the page itself, or is a person's visit to it."""
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        visit = route == "" and self.headers.get("Sec-Fetch-Dest") == "document"
        return (
            bool(_LOCAL_HOST.fullmatch(host))
            and (origin == f"http://{host}" or (origin is None and self.command == "GET"))
            and (visit or self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin"))
        )

    def _reply(self) -> Reply:
        server, pages = self.server, self.server.pages
        path, _, query = self.path.partition("?")
        secret, slash, route = path.removeprefix("/").partition("/")
        if not self._is_own(route):
            return _refusal(HTTPStatus.FORBIDDEN, "This server answers only its own page, at 127.0.0.1.")
        home = Reply(b"", "text/plain", HTTPStatus.SEE_OTHER, {"Location": f"/{server.token}/"})
        if secret in server.tickets:
            server.tickets.remove(secret)
            return home
        if not secrets.compare_digest(secret.encode(), server.token.encode()):
            return _refusal(HTTPStatus.FORBIDDEN, "Open the whole address that gapwatch view printed.")
        match self.command, route:
            case "GET", "":
                return Reply(pages.shell().encode(), "text/html") if slash else home
            case "GET", name if name in _ASSETS:
                return Reply(asset(name).encode(), _ASSETS[name])
            case "GET", "report":
                report = (pages.catalog().folder / REPORT).read_bytes()
                return Reply(report, "text/html", headers={"Content-Security-Policy": _REPORT_POLICY})
            case "GET", "results":
                return Reply(msgspec.json.encode(pages.results(Query.parse(query))))
            case "GET", "rollout":
                return Reply(msgspec.json.encode(pages.rollout(Query.parse(query))))
            case "POST", "label":
                size = self.headers.get("Content-Length", "")
                if not re.fullmatch(r"[0-9]{1,9}", size) or int(size) > MOST_BODY_BYTES:
                    raise InputError(f"A label with its note may have at most {MOST_BODY_BYTES:,} bytes.")
                edit = msgspec.json.decode(self.rfile.read(int(size)), type=Edit)
                return Reply(msgspec.json.encode(pages.label(edit)))
        return _refusal(HTTPStatus.NOT_FOUND, "There is no such page.")
