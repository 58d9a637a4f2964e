"""The interface through which the planner and the engine report their progress."""

from suite.results.schema import Results
from suite.workers.events import Stage


class Listener:
    """Ignores all progress. Subclasses show it."""

    #: Names the part of a study that is running.
    prefix = ""

    def expect(self, left_s: float) -> None:
        """Report how long the whole command should still take, if it has several runs."""

    def step(self, text: str, left_s: float | None = None) -> None:
        """Report a round or a retry. This is called only while no clock runs."""

    def stage(self, stage: Stage) -> None:
        """Report progress before the trials. This may be called many times a second."""

    def round_done(self, results: Results) -> None:
        """Report the results so far."""

    def warn(self, text: str) -> None:
        """Report something that the user should know before the run ends."""
