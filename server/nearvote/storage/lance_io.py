"""How Lance is opened, and its failures as errors that a caller can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

import lance

from nearvote_client.errors import NearvoteError, ResourceError, UnavailableError

OPTIONS = {"local_fsync": "true"}
"""Lance syncs nothing to a local disk unless every open passes this."""
FILE_FORMAT = "2.2"
SESSION = lance.Session(index_cache_size_bytes=1 << 20, metadata_cache_size_bytes=16 << 20)
"""By default each dataset caches up to 1 GiB of metadata, mostly of versions never read again."""
_SIGNS_OF_A_FULL_DISK = ("No space left", "quota exceeded", "File too large")


@contextmanager
def writing() -> Iterator[None]:
    """Turn any failure of the storage into `ResourceError` or `UnavailableError`."""
    try:
        yield
    except NearvoteError:
        raise
    except Exception as error:
        # Lance raises OSError, ValueError or RuntimeError for one cause, so only the text tells.
        if any(sign in str(error) for sign in _SIGNS_OF_A_FULL_DISK):
            raise ResourceError("the disk is full, so the write was not made") from error
        raise UnavailableError(f"the storage failed: {error}") from error
