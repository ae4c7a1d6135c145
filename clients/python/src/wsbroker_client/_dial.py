import asyncio
import hashlib
import hmac
import json
import time
from dataclasses import dataclass, field
from ssl import SSLContext
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import Request, urlopen

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from ._errors import BrokerError


@dataclass(frozen=True, slots=True)
class ApiKey:
    """With it, the client mints its own tokens. The secret is in hex, as the broker gave it."""

    id: str
    secret: str = field(repr=False)


async def dial(url: str, token: str | None, ssl: SSLContext | None) -> ClientConnection:
    parts = urlsplit(url)
    if token is not None:
        parts = parts._replace(query=urlencode([*parse_qsl(parts.query), ("token", token.strip())]))
    if parts.scheme not in ("ws", "wss") or not parts.hostname or parts.fragment:
        raise ValueError(f"{url} is not a ws:// or wss:// URL")  # the library's error would show the token
    tls = (ssl or True) if parts.scheme == "wss" else None
    try:
        # A snapshot is as large as its book, and the link has a heartbeat of its own.
        return await connect(
            parts.geturl(), ssl=tls, max_size=None, ping_interval=None, open_timeout=None, close_timeout=1
        )
    except InvalidStatus as refused:
        response = refused.response
        raise _refusal(response.status_code, response.headers.get("Retry-After"), bytes(response.body)) from None


async def mint(url: str, key: ApiKey, ssl: SSLContext | None, patience: float) -> str:
    """Trades a signed request for a token, at the listener that the socket's URL names."""
    parts = urlsplit(url)
    route = parts._replace(scheme=parts.scheme.replace("ws", "http"), path=parts.path + "/token", query="")
    timestamp = str(time.time_ns() // 1_000_000)
    signed = f"{timestamp}\nPOST\n/ws/token\n\n{hashlib.sha256().hexdigest()}"
    signature = hmac.digest(bytes.fromhex(key.secret), signed.encode(), "sha256").hex()
    headers = {"X-API-Key": key.id.strip(), "X-Timestamp": timestamp, "X-Signature": signature}

    def post() -> str:
        try:
            with urlopen(Request(route.geturl(), None, headers, method="POST"), None, patience, context=ssl) as answer:
                return str(json.load(answer)["token"])
        except HTTPError as refused:
            with refused:
                raise _refusal(refused.code, refused.headers.get("Retry-After"), refused.read()) from None

    return await asyncio.to_thread(post)


def _refusal(status: int, retry_after: str | None, body: bytes) -> BrokerError:
    try:
        fields = dict(json.loads(body))
    except (ValueError, TypeError):
        fields = {}  # a proxy's answer has only its status
    return BrokerError(
        str(fields.get("code", "refused")),
        str(fields.get("message", f"the broker answered {status}")),
        status=status,
        scope=fields.get("scope"),
        retry_after=int(retry_after) if retry_after and retry_after.isdecimal() else 0,
    )
