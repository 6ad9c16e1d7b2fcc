"""The one error that scheduling and lowering raise."""


class ScheduleError(Exception):
    """A schedule can't be applied to this program, or can't be lowered for this GPU."""
