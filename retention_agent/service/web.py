"""Read-only HTTP: metrics, health, status and reports."""

import ipaddress
import json
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from urllib.parse import unquote, urlsplit

from jinja2 import Template
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest

from retention_agent.errors import RetentionError
from retention_agent.ledger.codec import plain
from retention_agent.report.wording import dollars, moment, size
from retention_agent.service.child import Child
from retention_agent.service.logs import log, redact
from retention_agent.service.metrics import Metrics
from retention_agent.service.status_view import Board

_TEXT, _HTML, _JSON = "text/plain; charset=utf-8", "text/html; charset=utf-8", "application/json"
_PAGE_TIMEOUT_S = 120
Reply = tuple[HTTPStatus, str, str]


class Web(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(self, host: str, port: int, board: Callable[[], Board], healthy: Callable[[], bool]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise RetentionError(
                f"can't listen on {host}:{port}: {error.strerror}; choose another address with --listen"
            ) from None
        self._board, self._healthy = board, healthy
        self._private = _is_loopback(str(self.server_address[0]))
        self._rendering = threading.Lock()
        self._index = Template(
            files(__package__).joinpath("index.html.jinja").read_text("utf-8"), autoescape=True
        )
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(board))
        ProcessCollector(registry=self._registry)

    def start(self) -> None:
        # It ends with the process, so it need not wake up to look for a request to stop.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def reply(self, path: str, host: str) -> Reply:
        if path == "/healthz":
            healthy = self._healthy()
            status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
            return status, _TEXT, "ok\n" if healthy else "stalled\n"
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self._registry).decode()
        # Otherwise any web page could read reports, by pointing a name of its own at 127.0.0.1.
        if self._private and not _is_loopback(host):
            return HTTPStatus.FORBIDDEN, _TEXT, "ask for localhost: a proxy should send `Host: localhost`\n"
        board = self._board()
        if path == "/":
            page = self._index.render(entries=board.entries(), size=size, moment=moment, dollars=dollars)
            return HTTPStatus.OK, _HTML, page
        if path == "/status":
            return HTTPStatus.OK, _JSON, json.dumps({"policies": list(map(plain, board.entries()))}, indent=2)
        folder, _, name = path.rpartition("/")
        if folder != "/reports" or name not in board.duties:
            return HTTPStatus.NOT_FOUND, _TEXT, "no such page; / lists them\n"
        # One child at a time, so that a crowd of readers can't use up the memory.
        with self._rendering:
            answer = Child().ask(board.duties[name].runner.order("page"), _PAGE_TIMEOUT_S)
        if answer.error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, f"{redact(answer.error)}\n"
        return HTTPStatus.OK, _HTML, answer.page

    def handle_error(self, request: object, client_address: object) -> None:
        log.warning("request_failed", exc_info=True)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Handler(BaseHTTPRequestHandler):
    server: Web
    timeout = 30

    def do_GET(self) -> None:
        host = urlsplit("//" + self.headers.get("Host", "localhost")).hostname or ""
        status, kind, text = self.server.reply(unquote(urlsplit(self.path).path), host)
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "retention-agent"

    def log_message(self, format: str, *args: object) -> None:
        """A scrape every few seconds would bury the log."""
