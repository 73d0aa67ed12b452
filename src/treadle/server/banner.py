"""What a server prints once it is listening."""

import socket
from ipaddress import ip_address

from treadle._base.text import printable
from treadle._base.version import __version__
from treadle._ops import store
from treadle.app import App
from treadle.server.line import DEFAULT_PORT
from treadle.server.options import ServerOptions


def banner(app: App, options: ServerOptions, http: socket.socket, line: socket.socket | None, key: str | None) -> str:
    address, port = http.getsockname()[:2]
    host = "127.0.0.1" if ip_address(address).is_unspecified else address
    site = f"http://{_bracketed(host)}:{port}"
    rows = {"Store": store.location(app._client), "Dashboard": f"{site}/", "API docs": f"{site}/docs"}
    if line:
        rows["Line protocol"] = _shell_hint(host, line.getsockname()[1], options.auth)
    if key:
        rows["Sign in"] = f"{site}/#key={key}"
    elif options.auth:
        rows["Sign in"] = "Make a KEY with `treadle keys create --admin`, on this store. No key is printed to a log."
    rows["Try"] = _curl_example(site, (key or "KEY") if options.auth else None, options.example)
    table = [f"  {label:<14} {printable(text)}" for label, text in rows.items()]
    return "\n".join([f"Treadle {__version__} is listening. Ctrl-C stops it.", *table, ""])


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _shell_hint(host: str, port: int, auth: bool) -> str:
    flags = {f"--host {host}": host != "127.0.0.1", f"--port {port}": port != DEFAULT_PORT, "--key KEY": auth}
    command = " ".join(["treadle shell", *(flag for flag, needed in flags.items() if needed)])
    return f"{_bracketed(host)}:{port} ({command})"


def _curl_example(site: str, key: str | None, example: str | None) -> str:
    auth = f" -H 'Authorization: Bearer {key}'" if key else ""
    if not example:
        return f"curl {site}/api/queue/stats{auth} -H 'X-Tenant-ID: default'"
    return f"curl {site}/api/jobs{auth} -H 'Content-Type: application/json' -H 'X-Tenant-ID: my-tenant' -d '{example}'"
