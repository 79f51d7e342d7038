"""A hub on the loopback interface, with a second host for large files and faults on demand."""

import contextlib
import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote

Request = namedtuple("Request", "host method path token start")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, code, headers=(), body=b"", send=None):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with contextlib.suppress(ConnectionError):  # a client may stop listening
                self.wfile.write(body[:send])

    def do_GET(self):
        hub, host, path = self.server.hub, self.server.role, unquote(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.log.append(Request(host, self.command, path, self.headers["Authorization"], start))
        kind = "listing" if path.startswith("/api/") else "content" if host == "storage" else "file"
        fault = hub.faults[kind].pop(0) if hub.faults.get(kind) else {}
        if host == "front":
            return self.reply(308, {"Location": hub.urls["hub"] + self.path}, b"moved")
        if "code" in fault:
            return self.reply(fault["code"], fault.get("headers", ()), fault.get("body", b"no"))
        if kind == "listing":
            names = [{"rfilename": name} for name in hub.files]
            return self.reply(200, (), json.dumps({"sha": hub.commit, "siblings": names}).encode())
        name = path.split(f"/{hub.commit}/" if hub.commit in path else "/main/", 1)[1]
        data = hub.files[name]
        if kind == "content":
            fault.get("wait", lambda: None)()
            data = fault.get("change", bytes)(data)
            if not start or fault.get("whole"):
                return self.reply(200, (), data, fault.get("send"))
            extent = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            return self.reply(206, extent, data[start:], fault.get("send"))
        headers = {"X-Repo-Commit": hub.commit}
        if not name.endswith(".json"):
            headers["X-Linked-Etag"] = f'"{hashlib.sha256(data).hexdigest()}"'
            headers["X-Linked-Size"] = len(data)
            return self.reply(302, headers | {"Location": hub.urls["storage"] + self.path})
        if not path.startswith("/cached/"):
            return self.reply(307, headers | {"Location": "/cached" + quote(path)})
        blob = b"blob %d\0" % len(data) + data
        return self.reply(200, headers | {"ETag": f'W/"{hashlib.sha1(blob).hexdigest()}"'}, data)

    do_HEAD = do_GET

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.hub.renewals.append((self.path, form))
        code, reply = self.server.hub.renewal
        self.reply(code, (), json.dumps(reply).encode())


class MockHub:
    """`faults` maps "listing", "file" or "content" to what the next such requests get.

    "front" only redirects to the hub, as a proxy on another port may.
    """

    def __init__(self, files):
        self.files, self.commit, self.faults, self.log = dict(files), "a" * 40, {}, []
        self.servers, self.urls, self.renewals, self.renewal = [], {}, [], (400, {})
        for role, name in ("hub", "127.0.0.1"), ("front", "127.0.0.1"), ("storage", "localhost"):
            server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
            server.hub, server.role = self, role
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            self.servers.append(server)
            self.urls[role] = f"http://{name}:{server.server_port}"

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self):
        """Where each request for a large file started."""
        return [request.start for request in self.log if request.host == "storage"]
