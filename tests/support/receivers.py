"""A webhook, and a real MQTT broker with a subscriber, on loopback."""

import contextlib
import getpass
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support.processes import free_port, until


@contextlib.contextmanager
def webhook():
    """It answers with its `status`, and notes the headers and message of each request in `taken` or `refused`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, message = server.status, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (server.taken if status == 200 else server.refused).append((self.headers, message))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.taken, server.refused = 200, [], []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Mosquitto:
    """Its subscriber has a lasting session, and notes each topic and message in `heard`."""

    def __init__(self, program, folder):
        self.program, self.folder, self.port, self.heard = program, folder, free_port(), []
        self._subscriber = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        self._subscriber.on_message = lambda _, __, message: self.heard.append(
            (message.topic, json.loads(message.payload))
        )
        self._subscriber.reconnect_delay_set(1, 1)

    def __enter__(self):
        subscribed = threading.Event()
        self.start()
        self._subscriber.on_subscribe = lambda *_: subscribed.set()
        self._subscriber.connect("127.0.0.1", self.port)
        self._subscriber.subscribe("#", qos=1)
        self._subscriber.loop_start()
        assert subscribed.wait(60)
        return self

    def __exit__(self, *_):
        self._subscriber.disconnect()
        self._subscriber.loop_stop()
        self.stop()

    def start(self, access="readwrite"):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        # Under a `topic` rule, Mosquitto 2.0.11 queues nothing for a restored session until it connects.
        (self.folder / "acl").write_text(f"pattern {access} #\n")
        (config := self.folder / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\n"
            f"acl_file {self.folder}/acl\npersistence true\npersistence_location {self.folder}/\n"
        )
        self.process = subprocess.Popen([self.program, "-c", config], stderr=subprocess.DEVNULL)
        until(listens)

    def stop(self):
        self.process.terminate()
        self.process.wait()
