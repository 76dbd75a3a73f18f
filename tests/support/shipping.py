"""A server in this process, and the means to ship to it by hand."""

import socket
import threading
import time
from contextlib import ExitStack

import msgspec
import requests
import uvicorn

from support.processes import wait_for
from tooltrace._model import shipping_format
from tooltrace._services.serve import server
from tooltrace._services.serve.service import StoreService
from tooltrace._store.local.store import LocalStore

TOKEN = "a-dummy-token"
SENDER = "0-0123456789ab-7"


class ShippingServer:
    """It can be stopped and started again on its port, and refuses connections meanwhile."""

    def __init__(self, folder):
        self.folder, self.token = folder, TOKEN
        # Bound and not listening, this keeps other tests from taking the port.
        self._reserved = self._socket(0)
        self.port = self._reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._running = ExitStack()

    def _socket(self, port):
        made = socket.socket()
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        made.bind(("127.0.0.1", port))
        return made

    def start(self):
        self.service = StoreService(LocalStore(self.folder))
        self._running.enter_context(self.service.run_in_background())
        application = server._application(self.service, self.token, ())
        web = uvicorn.Server(
            uvicorn.Config(application, log_config=None, lifespan="off", ws="none")
        )
        thread = threading.Thread(target=web.run, args=([self._socket(self.port)],))
        thread.start()
        self._running.callback(thread.join)
        self._running.callback(setattr, web, "should_exit", True)
        wait_for(lambda: web.started)

    def stop(self):
        self._running.close()

    def close(self):
        self.stop()
        self._reserved.close()

    def post(self, body=b"", *, token=TOKEN, header=None, **facts):
        envelope = {"format": 1, "sender": SENDER, "sent_at": time.time()} | facts
        headers = {shipping_format.HEADER: header or msgspec.json.encode(envelope).decode()}
        headers["Authorization"] = f"Bearer {token}"
        return requests.post(self.url + shipping_format.PATH, body, headers=headers, timeout=60)

    def let_pass(self, seconds):
        """Have the server find that nobody has been heard for this long."""
        receiver = self.service.receiver
        with receiver._lock:
            receiver._uptime += seconds
            now = receiver._uptime
        wait_for(lambda: receiver._uptime > now + 1.5)

    def read(self, ask):
        with LocalStore(self.folder).session() as session:
            return ask(session)

    def calls(self):
        return self.read(lambda session: list(session.records()))

    def running(self):
        return self.read(lambda session: session.running())

    def lost(self):
        return self.read(lambda session: session.dropped().lost_calls)
