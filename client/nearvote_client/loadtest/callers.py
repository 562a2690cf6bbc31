"""Sends the calls. Every caller stops when the time is up, or at most one deadline later."""

import asyncio
import math
import multiprocessing
import time
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import grpc

from ..errors import InvalidInputError, UnavailableError
from ..transport.connection import Connection, method_path
from ..v1 import service_pb2 as pb
from .tally import Tally

type Request = list[bytes]
"""The messages of one batch."""

_STARTING_SECONDS = 120


@dataclass(frozen=True)
class Load:
    """See the command's help."""

    seconds: float = 10
    callers: int = 8
    rate: float | None = None
    stream: bool = False
    processes: int = 1
    timeout: float = 10
    backoff: float = 0.1


class _Caller:
    def __init__(self, channel: Any, connection: Connection, load: Load) -> None:
        self._metadata = connection.metadata
        self._load = load
        kind = channel.stream_stream if load.stream else channel.unary_unary
        path = method_path("PredictStream" if load.stream else "Predict")
        self._start = kind(path, response_deserializer=pb.Answer.FromString)
        self._stream: Any = None

    async def ask(self, request: Request) -> str:
        """Make one call, and return the name of its error, or "" if it had none."""
        try:
            if not self._load.stream:
                answer = await self._start(
                    request[0], timeout=self._load.timeout, metadata=self._metadata
                )
                return "ROW_ERROR" if answer.errors else ""
            self._stream = self._stream or self._start(metadata=self._metadata)
            async with asyncio.timeout(self._load.timeout):
                return await self._exchange(request)
        except grpc.RpcError as error:
            code = error.code()
        except asyncio.InvalidStateError:  # The server has ended the stream.
            code = await self._stream.code()
        except TimeoutError:
            code = grpc.StatusCode.DEADLINE_EXCEEDED
        self.close()
        return code.name

    async def _exchange(self, request: Request) -> str:
        async def write(stream: Any) -> None:
            for message in request:
                await stream.write(message)

        writing = asyncio.ensure_future(write(self._stream))
        has_errors = False
        try:
            while (answer := await self._stream.read()) is not grpc.aio.EOF:
                has_errors |= bool(answer.errors)
                if answer.last:
                    await writing
                    return "ROW_ERROR" if has_errors else ""
            raise asyncio.InvalidStateError
        finally:
            if not writing.cancel() and not writing.cancelled():
                writing.exception()  # The read reports the same failure.

    def close(self) -> None:
        if self._stream:
            self._stream.cancel()
        self._stream = None


async def _run_here(
    connection: Connection, requests: list[Request], load: Load, delay: float
) -> Tally:
    """Run a load on this event loop. At a fixed rate, the first call is due after `delay`."""
    tally = Tally()
    pending = cycle(requests)
    n_due = max(0, math.ceil((load.seconds - delay) * (load.rate or 0)))
    numbers = iter(range(n_due))

    async def call(caller: _Caller, due: float) -> str:
        error = await caller.ask(next(pending))
        tally.count(time.perf_counter() - due, error)
        return error

    async def closed_loop(caller: _Caller) -> None:
        while time.perf_counter() < end:
            if await call(caller, time.perf_counter()):
                await asyncio.sleep(min(load.backoff, end - time.perf_counter()))

    async def open_loop(caller: _Caller, rate: float) -> None:
        for number in numbers:
            if time.perf_counter() >= end:
                return
            due = start + delay + number / rate
            await asyncio.sleep(due - time.perf_counter())
            await call(caller, due)

    async def keep_calling(caller: _Caller) -> None:
        await (open_loop(caller, load.rate) if load.rate else closed_loop(caller))
        caller.close()

    async with connection.channel(grpc.aio) as channel:
        callers = [_Caller(channel, connection, load) for _ in range(load.callers)]
        await callers[0].ask(requests[0])  # Connecting is not timed.
        start = time.perf_counter()
        end = start + load.seconds
        await asyncio.gather(*map(keep_calling, callers))
        tally.seconds = max(load.seconds, time.perf_counter() - start)
    n_unsent = n_due - tally.answered.total() - tally.failed.total()
    if n_unsent > 0:
        tally.errors["NOT_SENT"] = n_unsent
    return tally


def _run_in_child(barrier: Any, pipe: Any, *arguments: Any) -> None:
    barrier.wait(_STARTING_SECONDS)
    pipe.send(asyncio.run(_run_here(*arguments)))


def run(connection: Connection, requests: list[Request], load: Load) -> Tally:
    """Send the requests round and round, from as many processes as the load asks for."""
    if not load.stream and any(len(request) > 1 for request in requests):
        raise InvalidInputError("that many rows do not fit one message; use fewer, or --stream")
    n_processes = min(load.processes, load.callers)
    if n_processes == 1:
        return asyncio.run(_run_here(connection, requests, load, 0))
    pipes = []
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
    barrier = context.Barrier(n_processes)
    for number in range(n_processes):
        n_callers = len(range(number, load.callers, n_processes))
        share = replace(load, callers=n_callers, rate=load.rate and load.rate / n_processes)
        reader, writer = context.Pipe(duplex=False)
        rotated = requests[number:] + requests[:number]
        delay = number / load.rate if load.rate else 0.0
        arguments = (barrier, writer, connection, rotated, share, delay)
        context.Process(target=_run_in_child, args=arguments, daemon=True).start()
        writer.close()
        pipes.append(reader)
    try:
        return sum((pipe.recv() for pipe in pipes), Tally())
    except EOFError:
        raise UnavailableError("one of the load test's processes has failed") from None
