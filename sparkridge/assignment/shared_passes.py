"""Let plain training loops share their passes: each runs on a thread, and one pass answers a round of them all."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from sparkridge.numerics.objective import Objective
from sparkridge.optimize.driver import Evaluation, Vector
from sparkridge.runtime.dataset import T


class _Question(NamedTuple):
    objective: Objective
    w: Vector
    answer: Future[Evaluation | None]


class SharedPasses:
    def __init__(self, evaluate: Callable[[list[Objective], list[Vector]], list[Evaluation | None]]) -> None:
        self._evaluate = evaluate
        self._questions: SimpleQueue[_Question | None] = SimpleQueue()  # None tells that a loop has ended.

    def ask(self, objective: Objective, w: Vector) -> Evaluation | None:
        """For the loops: wait for the next pass, and return the cost and gradient that it found."""
        question = _Question(objective, w, Future())
        self._questions.put(question)
        return question.answer.result()

    def map(self, loop: Callable[[Any], T], items: Sequence[Any], at_once: int) -> list[T]:
        results: list[T] = []
        for start in range(0, len(items), at_once):
            outcomes = [self._start(loop, item) for item in items[start : start + at_once]]
            with np.errstate(all="ignore"):  # A diverging loop overflows, and is then stopped.
                self._answer_until_all_end(len(outcomes))
            results += [outcome.result() for outcome in outcomes]
        return results

    def _start(self, loop: Callable[[Any], T], item: Any) -> Future[T]:
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(loop(item))
            except BaseException as error:
                outcome.set_exception(error)
            self._questions.put(None)

        Thread(target=run, daemon=True).start()  # If a pass fails, a loop left waiting must not hold the process.
        return outcome

    def _answer_until_all_end(self, live: int) -> None:
        while asked := [question for _ in range(live) if (question := self._questions.get())]:
            asked.sort(key=lambda question: question.w.tobytes())  # Rounding must not depend on the threads' order.
            answers = self._evaluate([question.objective for question in asked], [question.w for question in asked])
            for question, answer in zip(asked, answers, strict=True):
                question.answer.set_result(answer)
            live = len(asked)
