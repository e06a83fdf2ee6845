"""The one output of a notebook cell in which its runs show their progress, and then their card."""

import threading
import uuid

from agentlab.record.calls import Call
from agentlab.record.host import in_kernel, shell


def current_cell() -> str | None:
    """The id of the cell that this thread is running, if it may paint: not under %%capture or in a callback."""
    ipython = shell()
    if threading.current_thread() is not threading.main_thread() or not in_kernel():
        return None
    if type(ipython.display_pub).__name__ == "CapturingDisplayPublisher":
        return None
    header = getattr(ipython, "parent_header", {}).get("header", {})
    return str(header["msg_id"]) if header.get("msg_type") == "execute_request" else None


class Slot:
    """An output that can be updated. nbval ignores updates, so it sees nothing of one that is opened empty."""

    def __init__(self, cell: str, html: str = "") -> None:
        self.cell = cell
        self.painter: object = None  # of several runs at once, the one that has the slot
        self.card_of: int | None = None  # an id, so that the slot keeps no record alive
        self._id = uuid.uuid4().hex
        self._publish({"text/html": html} if html else {}, update=False)

    def show(self, html: str, text: str = "") -> None:
        self.card_of = None
        self._publish({"text/html": html, **({"text/plain": text} if text else {})}, update=True)

    def clear(self) -> None:
        self.card_of = None
        self._publish({}, update=True)

    def _publish(self, data: dict[str, str], *, update: bool) -> None:
        shell().display_pub.publish(
            data, metadata={"agentlab": "live"}, transient={"display_id": self._id}, update=update
        )


_latest: Slot | None = None


def slot_of(cell: str) -> Slot:
    global _latest
    if _latest is None or _latest.cell != cell:
        _latest = Slot(cell)
    return _latest


def make_way(root: Call) -> None:
    """The cell is about to show this record itself, so the card that its live view left must go."""
    slot = _latest
    if (
        slot
        and slot.card_of
        and slot.cell == current_cell()
        and (slot.card_of == id(root) or root.marks.session)
    ):
        slot.clear()
