"""The asyncio client behind blocking methods, so that one suite tests both clients."""

import asyncio
import contextlib
import inspect
import threading

from nearvote_client import AsyncClient, AsyncModel

_END = object()
_BATCHES_AT = {"fit_stream": 1, "upsert_stream": 0, "predict_stream": 0, "decide_stream": 0}


@contextlib.contextmanager
def async_client(address):
    """Yield an `AsyncClient` whose event loop runs on another thread."""

    async def connect():
        return AsyncClient(address, timeout=300)

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        with contextlib.closing(_wait_for(connect(), loop)) as client:
            yield client
    finally:
        _wait_for(loop.shutdown_asyncgens(), loop)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Blocking:
    def __init__(self, handle, loop):
        self._handle = handle
        self._loop = loop

    def __getattr__(self, name):
        member = getattr(self._handle, name)
        if not callable(member):
            return _wait_for(member, self._loop)

        def call(*arguments, **options):
            arguments = list(arguments)
            if name in _BATCHES_AT:
                arguments[_BATCHES_AT[name]] = _as_async(arguments[_BATCHES_AT[name]])
            return _wait_for(member(*arguments, **options), self._loop)

        return call


def _wait_for(value, loop):
    """Return what the blocking client would, for something that the asyncio client returned."""

    async def awaited():
        return await value

    if inspect.isawaitable(value):
        value = asyncio.run_coroutine_threadsafe(awaited(), loop).result()
    if isinstance(value, AsyncClient | AsyncModel):
        return _Blocking(value, loop)
    return _as_blocking(value, loop) if inspect.isasyncgen(value) else value


def _as_blocking(stream, loop):
    try:
        while (item := _wait_for(anext(stream, _END), loop)) is not _END:
            yield item
    finally:
        if loop.is_running():
            _wait_for(stream.aclose(), loop)


async def _as_async(items):
    """Make the items off the loop, since a test's generator may block, or call the client."""
    iterator = iter(items)
    while (item := await asyncio.to_thread(next, iterator, _END)) is not _END:
        yield item
