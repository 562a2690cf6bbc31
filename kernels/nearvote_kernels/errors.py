"""What can go wrong in a backend. Bad arguments are plain `ValueError`s."""


class BackendUnavailableError(RuntimeError):
    """The backend cannot run on this machine."""


class DeviceFaultError(RuntimeError):
    """The GPU failed, or a kernel disagreed with the reference."""


class OutOfMemoryError(MemoryError):
    """The device has no room for this job. Other indexes are unharmed."""
