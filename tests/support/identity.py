"""An OpenID Connect provider on loopback, which logs everybody in."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey


@contextmanager
def identity_provider():
    key = ECKey.generate_key()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            if address.path == "/authorize":
                query = dict(parse_qsl(address.query))
                # The code carries the nonce to the request for a token.
                back = urlencode({"code": query["nonce"], "state": query["state"]})
                self.send_response(302)
                self.send_header("Location", f"{query['redirect_uri']}?{back}")
                self.end_headers()
            elif address.path == "/keys":
                self.reply(keys=[key.as_dict(private=False)])
            else:
                self.reply(
                    issuer=url,
                    authorization_endpoint=f"{url}/authorize",
                    token_endpoint=f"{url}/token",
                    jwks_uri=f"{url}/keys",
                    id_token_signing_alg_values_supported=["ES256"],
                )

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            now = int(time.time())
            claims = {"iss": url, "sub": "1", "aud": "board", "iat": now, "exp": now + 600}
            token = jwt.encode({"alg": "ES256"}, claims | {"nonce": form["code"]}, key, ["ES256"])
            self.reply(access_token="unused", token_type="Bearer", id_token=token)

        def reply(self, **body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield url
        server.shutdown()
