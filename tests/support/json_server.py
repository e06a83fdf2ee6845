"""A server on loopback whose every answer a test writes itself."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serve(answer):
    """Gives the address, and the list of the bodies that arrive.

    `answer(request)` gets `.path`, `.headers` and `.body`, which is None for a GET. It gives a status, a
    body in JSON or bytes, and optionally headers. If it gives None, the connection is dropped.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send(self, status, body=b"", headers=None):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            own = {"content-type": "application/json", "content-length": str(len(data))}
            with contextlib.suppress(OSError):
                self.send_response(status)
                for name, value in (own | (headers or {})).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        def do_POST(self):
            self.body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            if self.body is not None:
                seen.append(self.body)
            if answered := answer(self):
                self.send(*answered)

        do_GET = do_DELETE = do_POST

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", seen
    finally:
        server.shutdown()
        server.server_close()
