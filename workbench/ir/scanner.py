"""A cursor over MLIR text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from workbench.ir.errors import WorkbenchError
from workbench.ir.limits import MAX_GROWTH, MAX_NESTING
from workbench.ir.locations import FileLocation
from workbench.ir.records import new_record
from workbench.ir.strings import BARE_NAME, unescape

Item = TypeVar("Item")

BLANK = r"\s*+(?://[^\n]*+\s*+)*+"
"""A pattern for any run of white space and comments."""

_BLANK = re.compile(BLANK)
_STRING = re.compile(r'"((?:[^"\\\n]++|\\(?:[0-9A-Fa-f]{2}|[nt"\\]))*+)"')
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_BRACKET_OR_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|->|>=|[<>()\[\]{}]')
_NEXT_WORD = re.compile(r"\S{1,24}")


class Scanner:
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        self.text = text
        self.file = file
        self.position = 0
        self._depth = self._deepest = self._growth = 0
        self._first_line = first_line
        self._line, self._line_start, self._counted_to = first_line, 0, 0

    def location(self, position: int | None = None) -> FileLocation:
        """The line and column of `position`, by default of the next token."""
        position = self.skip_blanks() if position is None else position
        if position < self._counted_to:
            self._line, self._line_start, self._counted_to = self._first_line, 0, 0
        if newlines := self.text.count("\n", self._counted_to, position):
            self._line += newlines
            self._line_start = self.text.rfind("\n", 0, position) + 1
        self._counted_to = position
        return new_record(FileLocation, (self.file, self._line, position - self._line_start + 1, ""))

    def error(self, message: str, position: int | None = None) -> WorkbenchError:
        return WorkbenchError(message, self.location(position))

    def expected(self, what: str) -> WorkbenchError:
        if found := _NEXT_WORD.match(self.text, self.skip_blanks()):
            return self.error(f"expected {what}, found {found[0]!r}")
        return self.error(f"expected {what}, but the text ends here; is it cut short?", len(self.text.rstrip()))

    def skip_blanks(self) -> int:
        self.position = _BLANK.match(self.text, self.position).end()  # type: ignore[union-attr]
        return self.position

    def at_end(self) -> bool:
        return self.skip_blanks() == len(self.text)

    def peek(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.skip_blanks())

    def accept(self, token: str) -> bool:
        if found := self.peek(token):
            self.position += len(token)
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def accept_pattern(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.skip_blanks()):
            self.position = match.end()
        return match

    def expect_pattern(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.accept_pattern(pattern):
            return match
        raise self.expected(what)

    def accept_keyword(self, keyword: str) -> bool:
        word = BARE_NAME.match(self.text, self.skip_blanks())
        return word is not None and word[0] == keyword and self.accept(keyword)

    def integer(self) -> int:
        literal = self.expect_pattern(_INTEGER, "an integer")
        if not -(2**63) <= (value := int(literal[0])) < 2**63:
            raise self.error(f"{value} does not fit in i64", literal.start())
        return value

    def string(self) -> str:
        if match := self.accept_pattern(_STRING):
            return unescape(match[1])
        if self.peek('"'):
            raise self.error("this string has a bad escape, or does not end on its line")
        raise self.expected("a string")

    def name(self) -> str:
        """A bare or a quoted name."""
        return self.string() if self.peek('"') else self.expect_pattern(BARE_NAME, "a name")[0]

    def separated(self, read_item: Callable[[], Item]) -> list[Item]:
        """One or more items with commas between."""
        items = [read_item()]
        while self.accept(","):
            items.append(read_item())
        return items

    def enclosed(self, brackets: str, read_item: Callable[[], Item]) -> list[Item]:
        """Any number of items with commas between, in a pair of `brackets`."""
        self.expect(brackets[0])
        items = [] if self.peek(brackets[1]) else self.separated(read_item)
        self.expect(brackets[1])
        return items

    def balanced(self) -> str:
        """The text from the bracket at the cursor to the one that closes it; "" if there is no `<`."""
        start, depth = self.position, 0
        if not self.text.startswith("<", start):
            return ""
        for token in _BRACKET_OR_STRING.finditer(self.text, start):
            depth += (token[0] in "<([{") - (token[0] in ">)]}")
            if depth == 0:
                self.position = token.end()
                return self.text[start : self.position]
        raise self.error("this '<' is never closed", start)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.reach(1)
        self._depth += 1
        yield
        self._depth -= 1

    def reach(self, levels: int) -> None:
        """Account for something at the cursor that nests `levels` deep."""
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > MAX_NESTING:
            raise self.error(f"nesting is deeper than the limit of {MAX_NESTING}")

    def grow(self, characters: int) -> None:
        """Account for a few characters that stand for many."""
        self._growth += characters
        if self._growth > MAX_GROWTH * len(self.text) + 2**22:
            raise self.error(f"written out in full, the text is over the limit of {MAX_GROWTH} times its length")
