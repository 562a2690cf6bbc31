"""Sends the calls. Every caller stops when the time is up, or at the latest one deadline after that."""

import asyncio
import math
import multiprocessing
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, repeat
from typing import Any

import grpc

from ..errors import InvalidInputError, UnavailableError
from ..transport.connection import Connection, method_path
from ..v1 import service_pb2 as pb
from .tally import Tally

Request = list[bytes]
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
        self._metadata, self._load = connection.metadata, load
        kind, method = (
            (channel.stream_stream, "PredictStream")
            if load.stream
            else (channel.unary_unary, "Predict")
        )
        self._start = kind(method_path(method), response_deserializer=pb.Answer.FromString)
        self._stream: Any = None

    async def ask(self, request: Request) -> str:
        """Returns the name of the error, if there is one."""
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

        writing, has_errors = asyncio.ensure_future(write(self._stream)), False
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
    tally, pending = Tally(), cycle(requests)

    async def keep_calling(caller: _Caller) -> None:
        while time.perf_counter() < end and (offset := next(offsets, math.inf)) != math.inf:
            due = time.perf_counter() if offset is None else start + offset
            if offset is not None:
                await asyncio.sleep(due - time.perf_counter())
            error = await caller.ask(next(pending))
            tally.count(time.perf_counter() - due, error)
            if error and offset is None:
                await asyncio.sleep(min(load.backoff, end - time.perf_counter()))
        caller.close()

    async with connection.channel(grpc.aio) as channel:
        callers = [_Caller(channel, connection, load) for _ in range(load.callers)]
        await callers[0].ask(requests[0])  # Connecting is not timed.
        offsets = _offsets(load, delay)
        end = (start := time.perf_counter()) + load.seconds
        await asyncio.gather(*map(keep_calling, callers))
        tally.seconds = max(load.seconds, time.perf_counter() - start)
    if load.rate and (
        n_unsent := _n_due(load, delay) - tally.answered.total() - tally.failed.total()
    ):
        tally.errors["NOT_SENT"] = n_unsent
    return tally


def _n_due(load: Load, delay: float) -> int:
    return max(0, math.ceil((load.seconds - delay) * (load.rate or 0)))


def _offsets(load: Load, delay: float) -> Iterator[float | None]:
    """When each call is due. None is at once."""
    return (
        (delay + number / load.rate for number in range(_n_due(load, delay)))
        if load.rate
        else repeat(None)
    )


def _run_in_child(barrier: Any, pipe: Any, *arguments: Any) -> None:
    barrier.wait(_STARTING_SECONDS)
    pipe.send(asyncio.run(_run_here(*arguments)))


def run(connection: Connection, requests: list[Request], load: Load) -> Tally:
    if not load.stream and any(len(request) > 1 for request in requests):
        raise InvalidInputError("that many rows do not fit one message; use fewer, or --stream")
    if (n_processes := min(load.processes, load.callers)) == 1:
        return asyncio.run(_run_here(connection, requests, load, 0))
    context, pipes = multiprocessing.get_context("spawn"), []  # gRPC does not survive a fork.
    barrier = context.Barrier(n_processes)
    for number in range(n_processes):
        n_callers = len(range(number, load.callers, n_processes))
        share = replace(load, callers=n_callers, rate=load.rate and load.rate / n_processes)
        reader, writer = context.Pipe(duplex=False)
        arguments = barrier, writer, connection, requests[number:] + requests[:number], share
        context.Process(
            target=_run_in_child, args=(*arguments, number / (load.rate or math.inf)), daemon=True
        ).start()
        writer.close()
        pipes.append(reader)
    try:
        return sum((pipe.recv() for pipe in pipes), Tally())
    except EOFError:
        raise UnavailableError("one of the load test's processes has failed") from None
