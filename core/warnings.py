"""What a user should know about a result that is not an error."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResultWarning:
    code: str
    message: str


class Warnings(list[ResultWarning]):
    """Collects a result's warnings, each once."""

    def add(self, code: str, message: str) -> None:
        if ResultWarning(code, message) not in self:
            self.append(ResultWarning(code, message))
