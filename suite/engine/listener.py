"""What the engine says while it works. Whoever starts it decides how that is shown."""


class Listener:
    """This one ignores everything."""

    #: Names the part of a study that is running.
    prefix = ""

    def step(self, text: str, spent_s: float = 0.0, left_s: float | None = None) -> None:
        """Called only while no clock runs."""

    def warn(self, text: str) -> None:
        """Something that the user should know before the run ends."""
