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
        created = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        time = created.isoformat(timespec="milliseconds")
        details = {name: getattr(record, name, None) for name in _DETAILS}
        details = {name: value for name, value in details.items() if value is not None}
        if record.exc_info:
            details["traceback"] = self.formatException(record.exc_info)
        if not self._as_json:
            pairs = [f"{name}={value}" for name, value in details.items()]
            return " ".join([time, record.levelname, record.getMessage(), *pairs])
        common = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(common | {"message": record.getMessage()} | details)


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("nearvote").setLevel(logging.INFO)
