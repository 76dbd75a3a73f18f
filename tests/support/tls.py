"""nginx with a certificate of its own, set up as the board's page in the docs says."""

import re
import socket
from contextlib import contextmanager
from pathlib import Path

from support.processes import free_port, require_program, run, running, wait_for

_DOCS = Path(__file__).parents[2] / "docs/board.md"


@contextmanager
def tls_proxy(upstream, folder):
    nginx, port = require_program("nginx"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=board -keyout key.pem -out cert.pem"
    request += " -addext subjectAltName=IP:127.0.0.1"
    run(require_program("openssl"), *request.split(), cwd=folder)
    [location] = re.findall(r"(?s)```nginx\n(.*?)```", _DOCS.read_text())
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_certificate cert.pem; ssl_certificate_key key.pem;
                {location.replace("http://127.0.0.1:8501", upstream)}
            }}
        }}"""
    )
    with running(nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        yield f"https://127.0.0.1:{port}"
