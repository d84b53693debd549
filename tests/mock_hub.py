"""A Hugging Face hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockHub(ThreadingHTTPServer):
    """Serves `files` by name under any repository. It can demand a `token`, answer one `status`, or stay `silent`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.token, self.status, self.silent = {}, None, None, False
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A cancelled client hangs up in the middle of a file."""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.silent:
            hub.closing.wait()
            return b""
        body = hub.files.get(self.path.partition("/resolve/")[2].partition("/")[2])
        given = self.headers["Authorization"]
        if hub.token and given != f"Bearer {hub.token}":
            return self.answer(403 if given else 401, {"X-Error-Code": "GatedRepo"})
        if hub.status or body is None:
            return self.answer(hub.status or 404, {})
        return self.answer(200, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}, body)

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass
