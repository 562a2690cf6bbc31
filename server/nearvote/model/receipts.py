"""Recent writes by request id, so that a repeat gets the first reply."""

import time
from collections import OrderedDict
from typing import NamedTuple

from nearvote_client.errors import InvalidInputError

REMEMBERED_SECONDS = 24 * 3600
_MOST_REMEMBERED = 200_000


class Receipt(NamedTuple):
    """What a write did. A log stores it by position, so a new field goes at the end."""

    version: int
    inserted: int = 0
    replaced: int = 0
    deleted: int = 0
    first_id: int | None = None
    left_out: int = 0


def check_request_id(request_id: str) -> None:
    if len(request_id) > 128:
        raise InvalidInputError("a request id may have at most 128 characters")


class Receipts:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[float, Receipt]] = OrderedDict()
        self.oldest_version = 0
        """No receipt that is kept belongs to an older version."""

    def get(self, request_id: str) -> Receipt | None:
        kept = self._kept.get(request_id)
        return kept[1] if kept else None

    def remember(self, receipts: dict[str, Receipt], when: float, version: int) -> None:
        """Keep the receipts of a commit that was made at a time, and forget the oldest ones."""
        self._kept.update((request_id, (when, receipt)) for request_id, receipt in receipts.items())
        while self._kept:
            made, oldest = next(iter(self._kept.values()))
            if len(self._kept) <= _MOST_REMEMBERED and made > time.time() - REMEMBERED_SECONDS:
                version = oldest.version
                break
            self._kept.popitem(last=False)
        self.oldest_version = version
