"""Split shell text into statements and words.

shlex will not do: it forgets which quotes a word had, and those decide what is expanded and what is split.
"""

import json
import re
from collections.abc import Iterator

from pinmatrix.core.errors import InputError
from pinmatrix.core.toml.values import as_one_command
from pinmatrix.deployments.variables import ASSIGNMENT, COMMAND_OUTPUT, REFERENCE, UNKNOWN, Variables

_ENDS_A_STATEMENT = "\n;&|()"
_ENDS_A_WORD = _ENDS_A_STATEMENT + " \t<>"
_HERE_DOCUMENT = re.compile(r"""(?ms)(?<!<)<<-?[ \t]*(["']?)(\w+)\1([^\n]*\n).*?^[ \t]*\2[ \t]*$""")
_REDIRECTION = re.compile(r"(?:\d|&)?(?:>>|>&|<&|<<<|[<>])[ \t]*")
_LOST_BACKSLASH = re.compile(r"\n\s*(?=--?[A-Za-z][\w.-]*(?:[\s=]|$))")  # no statement starts with a flag
_ARRAY = re.compile(r"([A-Za-z_]\w*)(\+?)=\(")
_WHOLE_ARRAY = re.compile(r"""("?)\$\{(\w+)\[[@*]\]\}\1(?=[\s;&|)]|$)""")
_OWN_ARGUMENTS = re.compile(r'"\$(@|\{@\})"(?=[\s;&|)]|$)')
_WITH_ESCAPES = re.compile(r"\$'((?:[^'\\]|\\.)*)'")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_PLAIN = re.compile(r"[\w./:,+@%-]+|.", re.DOTALL)


def statements(text: str, variables: Variables) -> Iterator[list[str]]:
    """Yield each statement's words. It reads on only when asked, so the caller can assign variables in between.

    A bracket, as around a subshell, is a statement of its own.
    """
    scanner = _Scanner(_as_typed(text), variables)
    while scanner.position < len(scanner.text):
        if words := scanner.words(until=_ENDS_A_STATEMENT):
            yield words
        if scanner.ended_by in ("(", ")"):
            yield [scanner.ended_by]


def split(text: str) -> list[str]:
    """Split a command that no shell reads, and so has no variables, as Compose's ``command``."""
    scanner = _Scanner(_as_typed(text), None)
    return scanner.words(until="")


def _as_typed(text: str) -> str:
    """Drop prompts, comments and here-documents, and join continued lines."""
    text = _HERE_DOCUMENT.sub(r"\3", text)
    text = re.sub(r"(?m)^[ \t]*(#.*\n?|\$ )", "", text)
    try:
        return as_one_command(text)
    except ValueError as error:
        raise InputError(f"cannot read the command; {error}") from None


class _Scanner:
    def __init__(self, text: str, variables: Variables | None) -> None:
        self.text, self.position, self.variables = text, 0, variables
        self.ended_by = ""  # the character after the words that were read last

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def _next(self) -> str:
        return self.text[self.position : self.position + 1]

    def words(self, until: str) -> list[str]:
        words: list[str] = []
        while character := self._next():
            if self._take(_LOST_BACKSLASH):
                continue
            if self.variables and self._take(_REDIRECTION):
                self._word()
            elif character in until:
                self.position += 1
                break
            elif character in " \t\n" or (self.variables and character in _ENDS_A_WORD):
                self.position += 1
            elif character == "#":
                self._take(re.compile(".*"))
            elif self.variables and (array := self._take(_ARRAY)):
                earlier = self.variables.arrays.get(array[1], []) if array[2] else []
                self.variables.arrays[array[1]] = earlier + self.words(until=")")
                words.append(f"{array[1]}=")  # so that the caller sees an assignment
            elif self.variables and (array := self._take(_WHOLE_ARRAY)):
                value = self.variables.value_of(array[2])
                words += self.variables.arrays.get(array[2], [value])
            elif self.variables and self._take(_OWN_ARGUMENTS):
                words += self.variables.all_arguments()
            else:
                words += self._word()
        self.ended_by = character
        return words

    def _word(self) -> list[str]:
        """Read one word. An unquoted variable may make several of it, or none."""
        words, quoted = [""], False
        is_assignment = ASSIGNMENT.match(self.text, self.position) is not None
        while (character := self._next()) and character not in (_ENDS_A_WORD if self.variables else " \t\n"):
            if character in "'\"":
                words[-1] += self._quoted(character)
                quoted = True
            elif character in "{[" and words[-1][-1:] in ("", "=") and (table := self._bare_json()):
                words[-1] += table
            elif character == "\\":
                words[-1] += self.text[self.position + 1 : self.position + 2]
                self.position += 2
            elif self.variables and (text := self._take(_WITH_ESCAPES)):
                words[-1] += re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text[1])
                quoted = True
            elif (value := self._expansion()) is not None:
                first, *others = [value] if is_assignment else re.split(r"\s+", value)
                words[-1] += first
                words += others
            elif plain := self._take(UNKNOWN) or self._take(_PLAIN):  # an outer shell may have left an unknown value
                words[-1] += plain[0]
        return [word for word in words if word] or ([""] if quoted else [])

    def _quoted(self, quote: str) -> str:
        self.position += 1
        text = ""
        while (character := self._next()) != quote:
            if not character:
                raise InputError("cannot read the command (no closing quotation); check its quotes")
            if quote == '"' and (escaped := self._take(re.compile(r'\\(["$`\\])'))):
                text += escaped[1]
            elif quote == '"' and (value := self._expansion()) is not None:
                text += value
            else:
                text += character
                self.position += 1
        self.position += 1
        return text

    def _bare_json(self) -> str | None:
        """Take JSON whole where its quotes were lost, as in a line copied from ``ps`` or from a log."""
        try:
            _, end = json.JSONDecoder().raw_decode(self.text, self.position)
        except (ValueError, RecursionError):
            return None
        start, self.position = self.position, end
        return self.text[start:end]

    def _expansion(self) -> str | None:
        if self.variables is None:
            return None
        if self._take(re.compile(r"\$\(pwd\)|`pwd`")):
            return self.variables.value_of("PWD")
        if command := self._take(re.compile(r"`([^`]*)`")):
            return "" if command[1].lstrip().startswith("#") else COMMAND_OUTPUT
        if self._take(re.compile(r"\$\(")):
            depth = 1
            while depth and self._next():
                depth += {"(": 1, ")": -1}.get(self._next(), 0)
                self.position += 1
            return COMMAND_OUTPUT
        if reference := self._take(REFERENCE):
            return self.variables.value_of(reference[2] or reference[1])
        return None
