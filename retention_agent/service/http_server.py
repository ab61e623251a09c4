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
from retention_agent.ledger.codec import to_json_values
from retention_agent.report.wording import dollars, moment, size
from retention_agent.service.logs import log, redact
from retention_agent.service.metrics import MetricsCollector
from retention_agent.service.status_view import LoadedPolicies
from retention_agent.service.worker_client import WorkerClient

_TEXT, _HTML, _JSON = "text/plain; charset=utf-8", "text/html; charset=utf-8", "application/json"
_PAGE_TIMEOUT_S = 120
HttpResponse = tuple[HTTPStatus, str, str]


class StatusServer(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(
        self, host: str, port: int, loaded: Callable[[], LoadedPolicies], is_healthy: Callable[[], bool]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _RequestHandler)
        except OSError as error:
            raise RetentionError(
                f"can't listen on {host}:{port}: {error.strerror}; choose another address with --listen"
            ) from None
        self._loaded, self._is_healthy = loaded, is_healthy
        self._loopback_only = _is_loopback(str(self.server_address[0]))
        self._report_lock = threading.Lock()
        self._index_template = Template(
            files(__package__).joinpath("index.html.jinja").read_text("utf-8"), autoescape=True
        )
        self._registry = CollectorRegistry()
        self._registry.register(MetricsCollector(loaded))
        ProcessCollector(registry=self._registry)

    def start(self) -> None:
        # It ends with the process, so it need not wake up to look for a request to stop.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def respond(self, path: str, host: str) -> HttpResponse:
        """The status, content type and body for a GET of `path` with that `Host` header."""
        if path == "/healthz":
            healthy = self._is_healthy()
            status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
            return status, _TEXT, "ok\n" if healthy else "stalled\n"
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self._registry).decode()
        # Otherwise any web page could read reports, by pointing a name of its own at 127.0.0.1.
        if self._loopback_only and not _is_loopback(host):
            return HTTPStatus.FORBIDDEN, _TEXT, "ask for localhost: a proxy should send `Host: localhost`\n"
        loaded = self._loaded()
        if path == "/":
            page = self._index_template.render(
                entries=loaded.views(), size=size, moment=moment, dollars=dollars
            )
            return HTTPStatus.OK, _HTML, page
        if path == "/status":
            return (
                HTTPStatus.OK,
                _JSON,
                json.dumps({"policies": list(map(to_json_values, loaded.views()))}, indent=2),
            )
        folder, _, name = path.rpartition("/")
        if folder != "/reports" or name not in loaded.schedulers:
            return HTTPStatus.NOT_FOUND, _TEXT, "no such page; / lists them\n"
        # One worker at a time, so that many readers can't use up the memory.
        with self._report_lock:
            response = WorkerClient().ask(
                loaded.schedulers[name].runner.make_request("report"), _PAGE_TIMEOUT_S
            )
        if response.error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, f"{redact(response.error)}\n"
        return HTTPStatus.OK, _HTML, response.html

    def handle_error(self, request: object, client_address: object) -> None:
        log.warning("request_failed", exc_info=True)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _RequestHandler(BaseHTTPRequestHandler):
    server: StatusServer
    timeout = 30

    def do_GET(self) -> None:
        host = urlsplit("//" + self.headers.get("Host", "localhost")).hostname or ""
        status, content_type, text = self.server.respond(unquote(urlsplit(self.path).path), host)
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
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
        """Log no requests: a scrape every few seconds would flood the log."""
