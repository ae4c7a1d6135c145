import asyncio
import math
from collections.abc import Callable
from time import monotonic

from ._errors import BrokerError, backoff, refusal_in, says_later
from ._frames import Message, Request, StreamName, ids, name_of
from ._link import Job, Link
from ._subscription import Stream

HALF_OPEN = 60  # seconds: longer than the broker goes on counting the subscriptions of a half-open socket


class Router:
    """Keeps every subscription on the current socket, and hands each its frames."""

    def __init__(self) -> None:
        self._streams: dict[int, Stream[object]] = {}
        self._link: Link | None = None
        self._lost_at = -math.inf
        # Acks make the routes, as only the broker knows a group's markets or a default period. None discards.
        self._routes: dict[StreamName, Stream[object] | None] = {}
        # A replay or a snapshot comes before its ack, and waits here for the route.
        self._early: list[Message] = []

    def add(self, stream: Stream[object]) -> None:
        if any(stream.topic.overlaps(other.topic) for other in self._streams.values()):
            raise _already_subscribed(stream)
        self._streams[stream.id] = stream
        stream.leave = lambda error: self._remove(stream, error)
        stream.resubscribe = lambda: self._subscribe(stream)
        self._subscribe(stream)

    def attach(self, link: Link) -> None:
        self._link, self._routes, self._early = link, {}, []
        link.on_message = self._receive
        for stream in self._streams.values():
            self._subscribe(stream)

    def detach(self) -> None:
        self._link, self._lost_at = None, monotonic()
        for stream in self._streams.values():
            stream.interrupted()
            stream.changed.set()

    def end(self, error: Exception | None) -> None:
        for stream in self._streams.values():
            stream.end(error)
        self._streams.clear()

    def _remove(self, stream: Stream[object], error: Exception | None) -> None:
        stream.end(error)
        if self._streams.pop(stream.id, None):
            self._unsubscribe(stream)

    def _subscribe(self, stream: Stream[object], failures: int = 0) -> None:
        def refused(error: BrokerError) -> None:
            # The room may be held by this client's own last socket.
            crowded = error.code == "subscription_limit_exceeded" and error.scope not in ("connection", "socket")
            if says_later(error) or (crowded and (stream.accepted or monotonic() - self._lost_at < HALF_OPEN)):
                self._retry(error, failures, lambda: self._subscribe(stream, failures + 1))
                return
            if not stream.accepted:
                self._streams.pop(stream.id, None)
            self._remove(stream, error)

        self._send(stream.id, stream.request, refused)

    def _unsubscribe(self, stream: Stream[object], failures: int = 0) -> None:
        def refused(error: BrokerError) -> None:
            if says_later(error):
                self._retry(error, failures, lambda: self._unsubscribe(stream, failures + 1))

        self._send(next(ids), lambda: stream.topic.request("unsubscribe"), refused)

    def _send(self, id: int, request: Callable[[], Request | None], refused: Callable[[BrokerError], None]) -> None:
        def answered(answer: Message) -> None:
            if answer["op"] == "error":
                refused(refusal_in(answer))

        if self._link:
            self._link.send(Job(id, request, answered, repeatable=True))

    def _retry(self, error: BrokerError, failures: int, again: Callable[[], None]) -> None:
        link, wait = self._link, error.retry_after + backoff(failures)
        asyncio.get_running_loop().call_later(wait, lambda: again() if self._link is link else None)

    def _receive(self, message: Message) -> None:
        match message["op"]:
            case "event" | "out_of_sync" | "notice":
                self._deliver(message)
            case "subscribed":
                self._subscribed(message)
            case "unsubscribed":
                self._unsubscribed(message)

    def _deliver(self, message: Message) -> None:
        name = name_of(message)
        if name not in self._routes:
            name = name._replace(market="*")
        if name not in self._routes:
            self._early.append(message)
        elif (stream := self._routes[name]) and not stream.ended:
            stream.receive(message)
            stream.changed.set()

    def _subscribed(self, ack: Message) -> None:
        stream, holder = self._streams.get(ack["id"]), self._routes.get(name_of(ack))
        if holder and not holder.ended and holder is not stream:
            # Two names for one stream. The unsubscribe ends both, and the holder then resumes.
            if stream:
                self._remove(stream, _already_subscribed(stream))
            return
        self._routes[name_of(ack)] = stream
        early, self._early = self._early, []
        for message in early:
            self._deliver(message)
        if stream and not stream.ended:
            stream.acked(ack)
            stream.accepted = True
            stream.changed.set()

    def _unsubscribed(self, ack: Message) -> None:
        stream = self._routes.pop(name_of(ack), None)
        if not stream or stream.ended:
            return
        if "reason" in ack:
            self._remove(stream, BrokerError(ack["reason"], f"the broker ended the subscription to {ack['channel']}"))
        else:
            self._subscribe(stream)


def _already_subscribed(stream: Stream[object]) -> BrokerError:
    cause = f"a socket holds a stream once, and this client has that one of {stream.topic.channel}"
    return BrokerError("already_subscribed", cause)
