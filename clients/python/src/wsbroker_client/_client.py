import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from ssl import SSLContext
from time import monotonic
from typing import Literal, Self, TypeVar

from ._books import Book, BookReplica, Table, TableReplica
from ._dial import ApiKey, dial, mint
from ._errors import BrokerError, backoff, is_permanent, says_later
from ._frames import Event, Json, Notice, OutOfSync, Request
from ._link import Link
from ._router import Router
from ._session import Guard, Session
from ._subscription import Queue, Stream, Subscription, Topic, to_frame, to_notice

STEADY = 5  # seconds: a connection that lasted this long starts the backoff again
MAX_UNAUTHORIZED = 3  # one token may be lost to a restart of the broker; this many in a row are bad credentials

State = Literal["connected", "reconnecting", "closed"]
T = TypeVar("T")


class Client:
    """One socket at a time. Use it with `async with`, or call connect and close.

    Args:
        url: Such as wss://edge.example.com/ws.
        token: Called for each attempt, since a token opens one socket. With neither this nor api_key, the client
            is anonymous.
        frame_rate: The tier's frames a second.
        queue_limit: The frames that a subscription may hold unread.
        heartbeat: Seconds. A silent link is pinged within two of these, and given up after one more.
        timeout: Seconds for an attempt to connect, or for a request's answer.
        on_state: Told of each connection, each failed attempt, and the end.
    """

    def __init__(
        self,
        url: str,
        *,
        token: Callable[[], str | Awaitable[str]] | None = None,
        api_key: ApiKey | None = None,
        ssl: SSLContext | None = None,
        frame_rate: float = 10,
        queue_limit: int = 10_000,
        heartbeat: float = 5,
        timeout: float = 10,
        on_state: Callable[[State, Exception | None], None] | None = None,
    ) -> None:
        self._url, self._token, self._api_key, self._ssl = url, token, api_key, ssl
        self._frame_rate, self._queue_limit = frame_rate, queue_limit
        self._heartbeat, self._timeout = heartbeat, timeout
        self._on_state = on_state
        self._router = Router()
        self._guard = Guard()
        self._state: State = "reconnecting"
        self._link: Link | None = None  # None unless connected
        self._running: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()  # the first connection has been made, or never will be
        self._error: Exception | None = None

    @property
    def state(self) -> State:
        return self._state

    async def connect(self) -> None:
        """Waits out a broker that says to try later, and raises any other failure."""
        if self._state != "closed":
            self._running = self._running or asyncio.create_task(self._run())
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            await self.close()
            raise
        if self._state == "closed":
            raise self._error or BrokerError("closed", "the client was closed")

    async def close(self) -> None:
        """Ends every subscription. A session that is still armed fires."""
        self._end(None)
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def wait_closed(self) -> None:
        """Returns after close, and raises the cause if the client stops by itself."""
        if self._running:
            await asyncio.wait([self._running])
        if self._error:
            raise self._error

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def subscribe(
        self,
        channel: str,
        market: str | Sequence[str] | None = None,
        *,
        account: str | None = None,
        interval: str | None = None,
        depth: int | None = None,
        interval_ms: int | None = None,
        last: int | None = None,
    ) -> Subscription[Event | OutOfSync]:
        """Every event in order, with OutOfSync wherever some were lost. The market may be *, or a list."""
        topic = Topic(channel, _markets(market), account, interval, depth, interval_ms, last)
        return self._add(Queue(topic, self._queue_limit, to_frame))

    def book(
        self,
        channel: str,
        market: str | None = None,
        *,
        account: str | None = None,
        depth: int | None = None,
        interval_ms: int | None = None,
    ) -> Subscription[Book]:
        """The newest book, each time that it has changed or gone stale."""
        return self._add(BookReplica(Topic(channel, _markets(market), account, depth=depth, interval_ms=interval_ms)))

    def table(
        self, channel: str, market: str | None = None, *, account: str | None = None, interval_ms: int | None = None
    ) -> Subscription[Table]:
        """The newest table, each time that it has changed or gone stale."""
        return self._add(TableReplica(Topic(channel, _markets(market), account, interval_ms=interval_ms)))

    def notices(self) -> Subscription[Notice]:
        """What the operator announces, and warnings of a drain."""
        return self._add(Queue(Topic("notices", ()), self._queue_limit, to_notice))

    async def request(self, method: str, params: Json = None, *, account: str | None = None) -> Json:
        """Sends a command once, and returns the backend's reply. It never waits for a reconnect.

        After a BrokerError it was not carried out. After an UnknownOutcomeError, or if you cancel it, it may
        have been. A Decimal in params is sent as a string.
        """
        self._guard.check()
        request: Request = {"op": "request", "method": method, "params": params, "account": account}
        return (await self._live().call(request))["result"]

    async def arm(self, timeout_ms: int) -> Session:
        """Has the venue cancel this session's orders if the client goes away. Again changes the timeout."""
        return await self._guard.arm(self._live(), timeout_ms)

    async def disarm(self) -> None:
        await self._guard.disarm(self._live())

    def _add(self, stream: Stream[T]) -> Subscription[T]:
        if self._state == "closed":
            raise BrokerError("closed", "the client has stopped")
        self._router.add(stream)
        return Subscription(stream)

    def _live(self) -> Link:
        if not self._link or self._state != "connected":
            raise BrokerError("not_sent", f"the client is {self._state}")
        return self._link

    async def _run(self) -> None:
        failures = unauthorized = 0
        while True:
            try:
                link = await self._open()
                opened, unauthorized = monotonic(), 0
                cause = await self._serve(link)
                if monotonic() - opened > STEADY:
                    failures = 0
            except Exception as error:
                cause = error
            refusal = cause if isinstance(cause, BrokerError) else BrokerError("none")
            unauthorized += refusal.status == 401
            hopeless = is_permanent(refusal) or unauthorized >= MAX_UNAUTHORIZED
            if hopeless or not (self._settled.is_set() or says_later(refusal)):
                self._end(cause)
                return
            self._enter("reconnecting", cause)
            await asyncio.sleep(refusal.retry_after + backoff(failures))
            failures += 1

    async def _open(self) -> Link:
        try:
            async with asyncio.timeout(self._timeout):
                token = self._token() if self._token else None
                if self._api_key:
                    token = await mint(self._url, self._api_key, self._ssl, self._timeout)
                socket = await dial(self._url, await token if inspect.isawaitable(token) else token, self._ssl)
        except TimeoutError as late:
            raise TimeoutError(f"gave up waiting for a token and a connection after {self._timeout} s") from late
        return Link(socket, self._frame_rate, self._heartbeat, self._timeout)

    async def _serve(self, link: Link) -> Exception:
        try:
            await self._guard.take_over(link)  # first, so that no order can go out unguarded
            self._link = link
            self._router.attach(link)
            self._enter("connected", None)
            self._settled.set()
            return await asyncio.shield(link.ended)
        finally:
            if self._link:
                self._link = None
                self._router.detach()
            await link.close()

    def _enter(self, state: State, cause: Exception | None) -> None:
        self._state = state
        if self._on_state:  # later, so that what it raises is not taken for a broken link
            asyncio.get_running_loop().call_soon(self._on_state, state, cause)

    def _end(self, cause: Exception | None) -> None:
        if self._state == "closed":
            return
        self._error = cause
        self._enter("closed", cause)
        self._router.end(cause)
        if not (isinstance(cause, BrokerError) and cause.code == "session_taken_over"):
            self._guard.fire()
        self._settled.set()


def _markets(market: str | Sequence[str] | None) -> tuple[str, ...]:
    return (market,) if isinstance(market, str) else tuple(dict.fromkeys(market or ()))
