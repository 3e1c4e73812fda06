"""The worker threads of an evaluation."""

import contextvars
import threading
from collections.abc import Callable, Sequence

from evoproc.evaluation.budget import BudgetExhausted


def map_in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> list[Result]:
    """Return `work(item)` for each of `items`, in order, using up to `workers` threads.

    After an error no new item starts. Those in flight finish, so that their replies are stored.
    The threads are daemons: Ctrl-C does not wait for a slow server.
    """
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    pending = enumerate(items)
    lock = threading.Lock()

    def run_worker() -> None:
        while not errors:
            with lock:
                job = next(pending, None)
            if job is None:
                return
            index, item = job
            try:
                results[index] = work(item)
            except BaseException as error:  # raised again below, in the caller's thread
                errors.append(error)

    threads = [
        threading.Thread(target=run_worker, daemon=True, context=contextvars.copy_context())
        for _ in range(min(workers, len(items)))
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt as interrupt:
        errors.append(interrupt)
        raise
    _raise_first_error(errors)
    return [results[index] for index in range(len(items))]


def run_with_background[Result](
    foreground: Callable[[], Result], background: Callable[[], object] | None
) -> Result:
    """Return the result of `foreground`, while another thread runs `background`.

    Ctrl-C reaches `foreground`. Any other error is raised once both have ended.
    """
    if background is None:
        return foreground()
    errors: list[BaseException] = []

    def run_background() -> None:
        try:
            background()
        except BaseException as error:  # raised again below, in the caller's thread
            errors.append(error)

    thread = threading.Thread(
        target=run_background, daemon=True, context=contextvars.copy_context()
    )
    thread.start()
    try:
        result = foreground()
    except Exception as error:  # raised again below, once the other thread's replies are stored
        errors.append(error)
    thread.join()
    _raise_first_error(errors)
    return result


def _raise_first_error(errors: Sequence[BaseException]) -> None:
    """Raise the first of `errors`, preferring any to `BudgetExhausted`, which would hide it."""
    if errors:
        failures = [error for error in errors if not isinstance(error, BudgetExhausted)]
        raise (failures or errors)[0]
