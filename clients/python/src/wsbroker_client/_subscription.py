import asyncio
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Self, TypeVar

from ._frames import Event, Message, Notice, OutOfSync, Request, StreamName, ids, name_of

MAX_MARKETS = 1000  # about as many as fit in one frame, with their cursors

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, slots=True)
class Topic:
    """What one subscribe frame asks for."""

    channel: str
    markets: tuple[str, ...]
    account: str | None = None
    interval: str | None = None
    depth: int | None = None
    interval_ms: int | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        if len(self.markets) > MAX_MARKETS:
            raise ValueError(f"one subscription takes up to {MAX_MARKETS} markets")
        if self.account == "*":
            raise ValueError("subscribe to each account by name, so that each has its cursor")

    def overlaps(self, other: "Topic") -> bool:
        if (self.channel, self.interval, self.account) != (other.channel, other.interval, other.account):
            return False
        both = self.markets + other.markets
        return not both or "*" in both or len(set(both)) < len(both)

    def request(self, op: str) -> Request:
        markets: Request = {"market": self.markets[0]} if len(self.markets) == 1 else {"markets": self.markets or None}
        return {"op": op, "channel": self.channel, **markets, "interval": self.interval, "account": self.account}


class Stream(ABC, Generic[T]):
    """A topic and where it stands, through any number of sockets."""

    # Set by the router.
    leave: Callable[[Exception | None], None]
    resubscribe: Callable[[], None]

    def __init__(self, topic: Topic) -> None:
        self.id = next(ids)
        self.topic = topic
        self.cursors: dict[str, int] = {}  # by market, which is "" on a channel that has none
        self.accepted = False  # whether the broker has ever acked it
        self.ended = False
        self.error: Exception | None = None
        self.changed = asyncio.Event()

    @abstractmethod
    def receive(self, message: Message) -> None: ...

    @abstractmethod
    def acked(self, ack: Message) -> None:
        """What came before the ack has been received by now."""

    @abstractmethod
    def interrupted(self) -> None: ...

    @abstractmethod
    def take(self) -> T | None: ...

    def request(self) -> Request | None:
        if self.ended:
            return None
        topic = self.topic
        request = topic.request("subscribe") | {"depth": topic.depth, "interval_ms": topic.interval_ms}
        if self.cursors:
            request["since"] = self.cursors.get("", dict(islice(self.cursors.items(), MAX_MARKETS)))
        elif not self.accepted:
            request["last"] = topic.last
        return request

    def end(self, error: Exception | None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            self.interrupted()
            self.changed.set()


class Subscription(Generic[T]):
    """Read it with `async for`, which raises if it is refused or the client stops.

    `async with` waits until the broker has accepted it, and unsubscribes at the end. Without that, leaving the
    loop unsubscribes.
    """

    def __init__(self, stream: Stream[T]) -> None:
        self._stream = stream
        self._entered = False

    async def ready(self) -> None:
        """Waits until the broker has first accepted it."""
        while not self._stream.accepted and await self._wait():
            pass

    def close(self) -> None:
        self._stream.leave(None)

    async def _wait(self) -> bool:
        """Waits for a change, unless the subscription has ended."""
        stream = self._stream
        if stream.error:
            raise stream.error
        if stream.ended:
            return False
        stream.changed.clear()
        await stream.changed.wait()
        return True

    async def __anext__(self) -> T:
        while (value := self._stream.take()) is None:
            if not await self._wait():
                raise StopAsyncIteration
        return value

    def __aiter__(self) -> AsyncIterator[T]:
        values = self._values()
        if not self._entered:
            # After a break, asyncio closes a generator only on a later turn: too late for a subscribe on the next line.
            weakref.finalize(values, self.close)
        return values

    async def _values(self) -> AsyncIterator[T]:
        try:
            while (value := await anext(self, None)) is not None:
                yield value
        finally:
            if not self._entered:
                self.close()

    async def __aenter__(self) -> Self:
        try:
            await self.ready()
        except BaseException:
            self.close()
            raise
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Queue(Stream[T]):
    """Every frame in order, up to a limit."""

    def __init__(self, topic: Topic, limit: int, convert: Callable[[Message], T]) -> None:
        super().__init__(topic)
        self._limit = limit
        self._convert = convert
        self._messages: deque[Message] = deque()
        self._lost: set[StreamName] = set()  # whose frames were thrown away; they are told of first

    def receive(self, message: Message) -> None:
        if message["op"] == "event":
            self.cursors[message["market"] or ""] = message["seq"]
        if len(self._messages) >= self._limit:
            # All of it goes, so that a consumer which takes a snapshot now has room to catch up.
            self._lost.update(map(name_of, self._messages))
            self._messages.clear()
        self._messages.append(message)

    def acked(self, ack: Message) -> None:
        if ack["market"] != "*":
            self.cursors[ack["market"] or ""] = ack["seq_at_join"]
        elif self.accepted:
            self.receive(_loss(name_of(ack), "wildcard_resumed"))

    def interrupted(self) -> None:
        """The broker says what was lost, when the cursors are back with it."""

    def take(self) -> T | None:
        if self._lost:
            return self._convert(_loss(self._lost.pop(), "fell_behind"))
        return self._convert(self._messages.popleft()) if self._messages else None


def _loss(name: StreamName, reason: str) -> Message:
    loss = Message(op="out_of_sync", channel=name.channel, market=name.market, reason=reason)
    if name.interval:
        loss["interval"] = name.interval
    if name.account:
        loss["account"] = name.account
    return loss


def to_frame(message: Message) -> Event | OutOfSync:
    if message["op"] == "event":
        return Event(*name_of(message), message["seq"], message.get("prev_seq"), message["payload"])
    return OutOfSync(*name_of(message), message.get("oldest_seq"), message.get("reason"))


def to_notice(message: Message) -> Notice:
    code = message.get("code") or message.get("reason", message["op"])
    return Notice(code, message.get("message", ""), message.get("in_ms"))
