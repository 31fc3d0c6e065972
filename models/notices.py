"""What a user should know about a result that is not an error."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


class Notices(list[Notice]):
    def add(self, code: str, message: str) -> None:
        if Notice(code, message) not in self:
            self.append(Notice(code, message))
