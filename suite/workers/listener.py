"""What the engine says while it works. Whoever starts it decides how that is shown."""

from suite.workers.events import Stage


class Listener:
    """This one ignores everything."""

    #: Names the part of a study that is running.
    prefix = ""

    def step(self, text: str, spent_s: float = 0.0, left_s: float | None = None) -> None:
        """Called only while no clock runs."""

    def stage(self, stage: Stage) -> None:
        """Progress before the trials. It may come many times a second."""

    def warn(self, text: str) -> None:
        """Something that the user should know before the run ends."""
