"""The server's log, as lines of JSON or as text."""

import datetime
import json
import logging

_DETAILS = ("method", "code", "peer", "error", "traceback", "address", "metrics_port")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(
            timespec="milliseconds"
        )
        details = {
            name: value for name in _DETAILS if (value := getattr(record, name, None)) is not None
        }
        if record.exc_info:
            details["traceback"] = self.formatException(record.exc_info)
        if not self._as_json:
            return " ".join(
                [
                    time,
                    record.levelname,
                    record.getMessage(),
                    *(f"{n}={v}" for n, v in details.items()),
                ]
            )
        common = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(common | {"message": record.getMessage()} | details)


def start_logging(as_json: bool) -> None:
    (handler := logging.StreamHandler()).setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("nearvote").setLevel(logging.INFO)
