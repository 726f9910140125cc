"""Who may use the dashboard: a browser that has this run's token, on one of the dashboard's own pages.

The token is never a cookie, since browsers send those to every port of a host, and so to jobs' forwarded servers.
`tickets.js` keeps it in the origin's storage, and trades it for a ticket that opens one page or one download.
"""

import secrets
from collections import deque
from pathlib import Path

import nicegui
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SCRIPT = f"<script>{Path(__file__).with_name('tickets.js').read_text(encoding='utf-8')}</script>"

_SIGN_IN = f"""<!doctype html><meta name="color-scheme" content="light dark"><title>tpi</title>{SCRIPT}
<p hidden>Open the address that `tpi dashboard` printed. Its token lasts as long as that command.</p>
<script>tpi.signIn()</script>"""
_LIBRARIES = f"/_nicegui/{nicegui.__version__}/"  # Scripts, styles and fonts, which are the same for everyone.
_SOCKET = "/_nicegui_ws/"

# Vue compiles its templates in the browser, and NiceGUI's page has its scripts inline.
_HEADERS = {
    "content-security-policy": "default-src 'self' data: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'self'; object-src 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def _same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


class _Passes:
    """Secrets that each work once. The oldest are forgotten."""

    def __init__(self) -> None:
        self._unused: deque[str] = deque(maxlen=100)

    def issue(self) -> str:
        self._unused.append(secrets.token_urlsafe(32))
        return self._unused[-1]

    def redeem(self, given: str | None) -> bool:
        found = next((each for each in self._unused if _same(given, each)), None)
        if found:
            self._unused.remove(found)
        return bool(found)


class Guard:
    """ASGI middleware that lets only those requests through."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app, self._port = app, port
        self._hosts = {name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        self._token = secrets.token_urlsafe(32)
        self._invitations, self._tickets = _Passes(), _Passes()
        self.socket_query = {"key": secrets.token_urlsafe(32)}  # For pages, since a WebSocket can send no header.

    def address(self, *, once: bool = False) -> str:
        """The address that signs a browser in.

        One that works only `once` is for a browser's command line, which other users of the machine can read.
        """
        return f"http://127.0.0.1:{self._port}/?token={self._invitations.issue() if once else self._token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or not (answer := self._intercept(HTTPConnection(scope))):
            await self._app(scope, receive, with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await answer(scope, receive, with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """The answer to a request that is not for the dashboard's pages to see."""
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in self._hosts:
            return PlainTextResponse("The dashboard answers only as 127.0.0.1 or localhost.", 403)
        only_reads = request.scope.get("method") in ("GET", "HEAD")
        is_a_link = request.headers.get("sec-fetch-mode") == "navigate"
        is_embedded = request.headers.get("sec-fetch-site") in ("same-site", "cross-site") and not is_a_link
        if is_embedded or (origin != f"http://{host}" and (origin is not None or not only_reads)):
            return PlainTextResponse("The dashboard answers only its own pages.", 403)

        path, query = request.scope["path"], request.query_params
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        has_token = _same(bearer, self._token)
        if path == "/ticket" and not only_reads and (has_token or self._invitations.redeem(bearer)):
            return JSONResponse({"token": self._token, "ticket": self._tickets.issue()})
        if (
            has_token
            or (only_reads and (path.startswith(_LIBRARIES) or self._tickets.redeem(query.get("ticket"))))
            or (path.startswith(_SOCKET) and _same(query.get("key"), self.socket_query["key"]))
        ):
            return None
        return HTMLResponse(_SIGN_IN, 401, {"cache-control": "no-store"})
