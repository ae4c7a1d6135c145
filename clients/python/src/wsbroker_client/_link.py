import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ._errors import BrokerError, UnknownOutcomeError, refusal_in
from ._frames import Message, Request, decode, encode, ids

FREE_RESTORES = 5  # seconds: half of the time in which the broker lets restores past the frame rate
SILENT_BEATS_TO_PING = 2
SILENT_BEATS_TO_DIE = 3


@dataclass(eq=False, slots=True)
class Job:
    """A frame to send, and what to do with its first answer."""

    id: int
    request: Callable[[], Request | None]  # called when its turn comes, so that cursors are fresh; None withdraws it
    answered: Callable[[Message], None]
    repeatable: bool = False  # sent again if the broker drops it


class Pacer:
    """Keeps a socket within its frame rate. It saves up half of the broker's burst."""

    def __init__(self, rate: float) -> None:
        self._rate = self._credit = min(rate, 1e9)  # so that math.inf can stand for unlimited
        self._credit_at = monotonic()
        self._free_until = self._credit_at + FREE_RESTORES

    def spend(self, restores: bool) -> float:
        """Takes one frame's credit, or says how long until there is enough."""
        now = monotonic()
        if restores and now < self._free_until:
            return 0
        self._credit = min(max(1, self._rate), self._credit + (now - self._credit_at) * self._rate)
        self._credit_at = now
        if self._credit < 1:
            return (1 - self._credit) / self._rate
        self._credit -= 1
        return 0

    def slow_down(self, retry_after: float) -> None:
        """The broker refuses one frame, and drops further ones silently."""
        self._rate = max(1, min(self._rate / 2, 1 / (retry_after or 1)))
        self._credit, self._free_until, self._credit_at = 0, 0, monotonic()


class Link:
    """One socket. It keeps to the frame rate, matches answers to frames, and notices silence."""

    def __init__(self, socket: ClientConnection, frame_rate: float, heartbeat: float, timeout: float) -> None:
        self.on_message: Callable[[Message], None] = lambda _: None
        self._socket = socket
        self._heartbeat = heartbeat
        self._timeout = timeout
        self._pacer = Pacer(frame_rate)
        self._urgent: deque[Job] = deque()  # calls and pings, which go ahead of subscribes
        self._routine: deque[Job] = deque()
        self._queued = asyncio.Event()
        self._unanswered: dict[int, Job] = {}
        self._silent_beats = 0
        # Its result is why the socket ended.
        self.ended = asyncio.create_task(self._serve())

    async def close(self) -> None:
        try:
            if not self.ended.done():
                await self._socket.close()
        finally:
            self._socket.transport.abort()
        await asyncio.wait([self.ended])

    def send(self, job: Job) -> None:
        (self._routine if job.repeatable else self._urgent).append(job)
        self._queued.set()

    async def call(self, request: Request, succeeded: Callable[[Message], None] = lambda _: None) -> Message:
        """Sends a frame at most once, and returns its answer. succeeded runs before any later frame is read."""
        encode(request)  # so that params which cannot be encoded fail here, and not in the queue
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

        def answered(message: Message) -> None:
            if message["op"] != "error":
                succeeded(message)
            answer.set_result(message)

        job = Job(next(ids), lambda: None if answer.done() else request, answered)
        outcomes: list[asyncio.Future[Message] | asyncio.Future[Exception]] = [answer, self.ended]
        self.send(job)
        try:
            await asyncio.wait(outcomes, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            answer.cancel()
            sent = self._unanswered.pop(job.id, None)
        if sent:
            raise UnknownOutcomeError(f"no answer came to {request.get('method', request['op'])}")
        if answer.cancelled():
            raise BrokerError("not_sent", "the socket ended, or the frame rate left no room in time")
        message = answer.result()
        if message.get("code") in ("backend_timeout", "backend_error"):
            raise UnknownOutcomeError(message["message"])
        if message["op"] == "error":
            raise refusal_in(message)
        return message

    async def _serve(self) -> Exception:
        tasks = [asyncio.create_task(work) for work in (self._read(), self._write(), self._beat())]
        try:
            return await next(asyncio.as_completed(tasks))
        except Exception as error:
            return error
        finally:
            for task in tasks:
                task.cancel()

    async def _read(self) -> Exception:
        try:
            while True:
                self._receive(decode(await self._socket.recv()))
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.reason:
                return BrokerError(closed.rcvd.reason, f"closed with {closed.rcvd.code}")
            return closed

    def _receive(self, message: Message) -> None:
        self._silent_beats = 0
        if message["op"] == "error" and message["code"] == "rate_limit_exceeded" and "rate_limit" not in message:
            self._pacer.slow_down(refusal_in(message).retry_after)
            self._ping()
        if job := self._unanswered.pop(message.get("id", 0), None):
            job.answered(message)
        self.on_message(message)

    async def _write(self) -> Exception:
        while True:
            self._queued.clear()
            text, wait = self._next()
            with suppress(TimeoutError, ConnectionClosed):  # the reader learns why it closed
                async with asyncio.timeout(wait):
                    await (self._socket.send(text) if text else self._queued.wait())

    def _next(self) -> tuple[str | None, float | None]:
        """Returns a frame that may go now, or else how long the first must wait, if there is one."""
        while queue := self._urgent or self._routine:
            request = queue[0].request()
            if request and (wait := self._pacer.spend(restores=request.get("since") is not None)):
                return None, wait
            job = queue.popleft()
            if request:
                self._unanswered[job.id] = job
                return encode({**request, "id": job.id}), None
        return None, None

    async def _beat(self) -> Exception:
        while True:
            await asyncio.sleep(self._heartbeat)
            self._silent_beats += 1
            if self._silent_beats >= SILENT_BEATS_TO_DIE:
                return ConnectionError("the broker has gone silent")
            if self._silent_beats >= SILENT_BEATS_TO_PING or self._repeatable():
                self._ping()

    def _repeatable(self) -> list[Job]:
        return [job for job in self._unanswered.values() if job.repeatable]

    def _ping(self) -> None:
        """The broker answers in order, so what was sent before a ping and has no answer by its pong was dropped."""
        earlier = self._repeatable()

        def answered(answer: Message) -> None:
            for job in earlier:
                if answer["op"] == "pong" and self._unanswered.get(job.id) is job:
                    self.send(self._unanswered.pop(job.id))

        self._urgent.appendleft(Job(next(ids), lambda: {"op": "ping"}, answered))
        self._queued.set()
