import asyncio
from dataclasses import dataclass, field

from ._errors import BrokerError
from ._frames import Message
from ._link import Link


@dataclass(frozen=True, slots=True)
class Session:
    """fired is set when the client learns that the session has fired, and so that its orders are being cancelled."""

    id: str
    fired: asyncio.Event = field(default_factory=asyncio.Event)


class Guard:
    """Cancel on disconnect, from one socket to the next."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._timeout_ms = 0
        self._fired = False

    def check(self) -> None:
        """Refuses a request that its caller may wrongly think is guarded."""
        if self._fired:
            raise BrokerError("session_ended", "the session has fired; call arm or disarm to go on")

    async def arm(self, link: Link, timeout_ms: int) -> Session:
        session: Session

        def armed(answer: Message) -> None:
            nonlocal session
            session = self._session or Session(answer["session"])
            self._session, self._timeout_ms, self._fired = session, timeout_ms, False

        await link.call({"op": "arm", "timeout_ms": timeout_ms}, armed)
        return session

    async def disarm(self, link: Link) -> None:
        def disarmed(_: Message) -> None:
            self._session, self._fired = None, False

        await link.call({"op": "disarm"}, disarmed)

    async def take_over(self, link: Link) -> None:
        try:
            if self._session:
                await link.call({"op": "arm", "timeout_ms": self._timeout_ms, "session": self._session.id})
        except BrokerError as error:
            if error.code != "session_ended":
                raise
            self.fire()

    def fire(self) -> None:
        if self._session:
            self._session.fired.set()
            self._session, self._fired = None, True
