"""Turning a request down."""

from onmtlite.errors import UserError


class Refusal(UserError):
    """A request that gets this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
