"""A web server that takes five seconds over /slow, and drops what it is doing when it is ended."""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSION = Path("/srv/version").read_text().strip()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(5 if self.path == "/slow" else 0)
        self.send_response(500 if VERSION == "broken" else 200)
        self.send_header("Content-Length", str(len(VERSION)))
        self.end_headers()
        self.wfile.write(VERSION.encode())


ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
