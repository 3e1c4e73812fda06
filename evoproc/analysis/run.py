"""The run that the public calls return."""

from evoproc.analysis.stored_run import Row, RunLike, StoredRun
from evoproc.analysis.summary import summarize_run


class Run(StoredRun):
    """A run directory, finished or not.

    Attributes:
        best: The champion of `evolve`.
        results: A DataFrame with a row for each procedure and tested question.
        candidates: A DataFrame of every candidate of the search.
        calls: A DataFrame of every request and reply.
        summary: What summary.json holds.
        folder: The directory's path.

    Example:
        run = evoproc.load_run("runs/mine")
        print(run.results.groupby("procedure").score.mean())
    """

    @property
    def summary(self) -> Row:
        """Scores, paired tests, tokens, warnings, and the run's manifest."""
        return summarize_run(self)


def load_run(run: RunLike) -> Run:
    """Open a run directory. No model is called, and nothing is written.

    Args:
        run: The directory's path, or a `Run`.

    Example:
        champion = evoproc.load_run("runs/mine").best
    """
    if isinstance(run, Run):
        return run
    return Run(run.folder if isinstance(run, StoredRun) else run)
