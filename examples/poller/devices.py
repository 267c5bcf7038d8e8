"""Mock devices on loopback, one for each path, which print a line for each poll that they get.

PUT on a device's path jams it, so that it answers 429. DELETE mends it.
"""

import argparse
import contextlib
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RETRY_AFTER_S = 2

started = time.monotonic()
jammed: set[str] = set()


class Device(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status = HTTPStatus.TOO_MANY_REQUESTS if self.path in jammed else HTTPStatus.OK
        sys.stdout.write(f"{time.monotonic() - started:.3f} {self.path} {status.value}\n")
        sys.stdout.flush()
        self.answer(status)

    def do_PUT(self) -> None:
        jammed.add(self.path)
        self.answer(HTTPStatus.OK)

    def do_DELETE(self) -> None:
        jammed.discard(self.path)
        self.answer(HTTPStatus.OK)

    def answer(self, status: HTTPStatus) -> None:
        self.send_response_only(status)
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", str(RETRY_AFTER_S))
        self.end_headers()
        self.wfile.write(f"{status.phrase}\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9100)
    server = ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Device)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
