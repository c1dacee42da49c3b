"""Gateway rules as they stand in a document, and a plain HTTP backend."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def group(name, *patterns, how="ant"):
    items = [{"pattern": pattern, "matchStrategy": how} for pattern in patterns]
    return {"apiName": name, "predicateItems": items}


def hourly(resource, count, **fields):
    return {"resource": resource, "count": count, "intervalSec": 3600, **fields}


def by(source, name=None, **fields):
    return {"parseStrategy": source, "fieldName": name, **fields}


def breaker(resource, errors=2, seconds=10):
    """Opens at the `errors`th error."""
    counts = {"count": errors - 1, "minRequestAmount": 1, "statIntervalMs": 86_400_000}
    return {"resource": resource, "grade": "error-count", "timeWindow": seconds, **counts}


def one_at_a_time(resource):
    return {"resource": resource, "grade": "concurrency", "count": 1}


class Backend(ThreadingHTTPServer):
    """Answers with `status`, unless `fault` is "hang up", "silence" or "short body"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.fault, self.paths = 200, None, []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault
        if fault == "silence":
            self.server.closing.wait()
        elif fault != "hang up":
            self.send_response(self.server.status)
            self.send_header("Content-Length", "100" if fault == "short body" else "2")
            self.end_headers()
            self.wfile.write(b"ok")

    do_POST = do_GET

    def log_message(self, *_):
        pass
