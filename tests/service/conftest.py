import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.service.served import Served


@pytest.fixture
def served(tmp_path):
    service = Served(tmp_path)
    yield service
    service.close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200 if "refusing" not in self.path else 500)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """A webhook on loopback, for apprise's `json://`."""
    with HTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.messages = []
        server.titles = lambda: [message["title"].split(": ", 1)[1] for message in server.messages]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
