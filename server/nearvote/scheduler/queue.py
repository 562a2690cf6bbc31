"""A lock that models take in turn, and whose holder may serve others that wait."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable


class Waiter:
    def __init__(self, model: Hashable) -> None:
        self.model, self.is_served = model, False
        self.gate = threading.Lock()


class FairQueue[Item: Waiter]:
    def __init__(self) -> None:
        self._lock, self._queues = threading.Lock(), OrderedDict[Hashable, deque[Item]]()
        self._is_taken = False
        self.n_waiting = 0

    @property
    def is_taken(self) -> bool:
        return self._is_taken

    def wait(self, waiter: Item) -> bool:
        """True if the turn is now the caller's, who must `leave`. False if the holder has served it."""
        with self._lock:
            if not self._is_taken:
                self._is_taken = True
                return True
            waiter.gate.acquire()
            self._queues.setdefault(waiter.model, deque()).append(waiter)
            self.n_waiting += 1
        waiter.gate.acquire()
        return not waiter.is_served

    def take(self, model: Hashable, has_room: Callable[[Item], bool]) -> list[Item]:
        """The model's oldest waiters, for the holder to serve and then pass to `leave`."""
        taken = []
        with self._lock:
            queue = self._queues.get(model)
            while queue and has_room(queue[0]):
                taken.append(queue.popleft())
            if taken and not queue:
                del self._queues[model]
            self.n_waiting -= len(taken)
        return taken

    def leave(self, model: Hashable, served: list[Item]) -> None:
        for waiter in served:
            waiter.is_served = True
            waiter.gate.release()
        with self._lock:
            if model in self._queues:
                self._queues.move_to_end(model)
            self._is_taken = bool(self._queues)
            if self._queues:
                following, queue = next(iter(self._queues.items()))
                queue.popleft().gate.release()
                self.n_waiting -= 1
                if not queue:
                    del self._queues[following]
