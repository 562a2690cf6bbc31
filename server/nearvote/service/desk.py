"""Where every protocol brings its questions: they are allowed, batched and recorded."""

from collections.abc import Iterator

from nearvote_client.errors import AnswerTooLargeError

from ..model.model import Model
from ..query.pipeline import least_bytes
from ..query.request import Request, Result
from ..scheduler.context import PREDICT, READ, RequestContext
from ..scheduler.interactive import Scheduler
from ..snapshot.snapshot import Snapshot
from .audit import AuditLog
from .auth import reveals_rows


def check_size(n_bytes: int, most_bytes: int) -> None:
    if n_bytes > most_bytes:
        raise AnswerTooLargeError(
            f"the answer would pass {round(most_bytes / 2**20)} MiB; send fewer rows, or use the streaming call"
        )


class Desk:
    def __init__(self, batcher: Scheduler, audit: AuditLog | None) -> None:
        self.batcher, self._audit = batcher, audit

    def answers(
        self, model: Model, snapshot: Snapshot, question: Request, call: RequestContext
    ) -> Iterator[Result]:
        """Pass each to `release` before it is sent."""
        if question.options.with_predictions:
            call.require(PREDICT)
        if call.is_restricted and reveals_rows(question):
            call.require(
                READ,
                "a query with neighbours, an explanation, quantiles, novelty, a radius or its own settings",
            )
        is_recorded = self._audit and question.options.with_predictions
        return self.batcher.answers(
            model, snapshot, AuditLog.widened(question) if is_recorded else question, call
        )

    def whole(
        self,
        model: Model,
        snapshot: Snapshot,
        question: Request,
        call: RequestContext,
        most_bytes: int,
    ) -> Result:
        pending, parts, n_bytes = self.answers(model, snapshot, question, call), [], 0
        if (
            question.n_rows > 1
        ):  # So that a caller who must stream has not waited for a search first.
            check_size(least_bytes(snapshot, question), most_bytes)
        for answers in pending:
            parts.append(answers)
            check_size(n_bytes := n_bytes + answers.message_bytes(), most_bytes)
        return Result.join(parts)

    def release(
        self,
        name: str,
        snapshot: Snapshot,
        question: Request,
        answers: Result,
        first_row: int = 0,
    ) -> None:
        if self._audit and question.options.with_predictions:
            self._audit.record(name, snapshot, question, answers, first_row)
