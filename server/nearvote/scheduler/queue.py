"""A lock that models take in turn, and whose holder may serve others that wait."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable


class Waiter:
    """One thread's place in a queue."""

    def __init__(self, model: Hashable) -> None:
        self.model = model
        self.is_served = False
        self.gate = threading.Lock()


class FairQueue[Item: Waiter]:
    """Waiters of one model go first in, first out. The models go round in a circle."""

    def __init__(self) -> None:
        self.is_taken = False
        self.n_waiting = 0
        self._lock = threading.Lock()
        self._queues = OrderedDict[Hashable, deque[Item]]()

    def wait(self, waiter: Item) -> bool:
        """Return True once the turn is the caller's, who must then `leave`.

        Return False if the holder of the turn has served the waiter meanwhile.
        """
        with self._lock:
            if not self.is_taken:
                self.is_taken = True
                return True
            waiter.gate.acquire()
            self._queues.setdefault(waiter.model, deque()).append(waiter)
            self.n_waiting += 1
        waiter.gate.acquire()
        return not waiter.is_served

    def take(self, model: Hashable, has_room: Callable[[Item], bool]) -> list[Item]:
        """Remove the model's oldest waiters, for the holder to serve and then pass to `leave`."""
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
        """Wake the waiters that were served, and pass the turn to the next model."""
        for waiter in served:
            waiter.is_served = True
            waiter.gate.release()
        with self._lock:
            self.is_taken = bool(self._queues)
            if not self._queues:
                return
            if model in self._queues:
                self._queues.move_to_end(model)
            next_model, queue = next(iter(self._queues.items()))
            queue.popleft().gate.release()
            self.n_waiting -= 1
            if not queue:
                del self._queues[next_model]
