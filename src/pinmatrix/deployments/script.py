"""Follow what the statements of a shell script do to its variables and its working folder."""

import posixpath
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import PurePosixPath

from pinmatrix.core.errors import InputError
from pinmatrix.deployments.secrets import ENGINE_VARIABLE
from pinmatrix.deployments.server import Server
from pinmatrix.deployments.variables import ASSIGNMENT, Variables, from_here, shown, unknown_in
from pinmatrix.deployments.words import statements

_OPENERS, _CLOSERS = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_KEYWORDS = ("then", "else", "elif", "do", "{", "}", "!", *_OPENERS)
_DECLARATIONS = ("export", "local", "readonly", "declare")
_TESTS = ("[", "[[", "test", "grep", "command", "which")  # outside an `if`, && or || follows them


@dataclass(frozen=True)
class _Outside:
    """What comes back when a subshell ends."""

    values: dict[str, str]
    exported: dict[str, None]
    working_folder: str
    open_blocks: int


class Script:
    """The variables of a script, as its statements go by. Every branch is taken, as no condition can be tested."""

    def __init__(self, around: Server, given: dict[str, str]) -> None:
        self._around, self._given = around, given
        self.variables = Variables(given | around.env)
        self._exported = dict.fromkeys(around.env)
        self._exports_all = False
        self._open_blocks = 0
        self._follows_a_test = False
        self._conditional: list[str] = []
        self._sourcing: list[str] = []
        self._subshells: list[_Outside] = []
        self.open_braces = 0
        self.function = ""  # the name of the one that was defined last

    def commands(self, text: str) -> Iterator[list[str]]:
        """Yield the statements that run a program, with those of the files that are sourced."""
        previous = ""
        for statement in statements(text, self.variables):
            if statement in (["("], [")"]):
                self._follow_bracket(statement[0])
                continue
            if statement[0] == "function":
                self.function = "".join(statement[1:2])
            elif statement[0] == "{" and not self.open_braces:  # as after name()
                self.function = previous
            previous = statement[-1]
            words = self._follow(statement)
            self._follows_a_test = statement[0] in _TESTS
            if len(words) > 1 and words[0] in ("source", "."):
                yield from self._source(from_here(words[1]))
            elif words[:1] == ["eval"]:
                yield from self.commands(" ".join(words[1:]))
            elif words:
                yield words

    def state(self) -> Server:
        server = deepcopy(self._around)
        values = self.variables.values
        server.env = {name: values[name] for name in self._exported if name in values}
        server.notes += self.variables.notes()
        server.shell_variables |= values
        for name in sorted(values.keys() - self._given.keys()):
            if ENGINE_VARIABLE.match(name) and name not in server.env and name not in self.variables.used:
                server.notes.append(f"left out {name}: it is set but not exported, so the server does not see it")
        mattering = [name for name in self._conditional if name in server.env or name in self.variables.used]
        if names := ", ".join(dict.fromkeys(mattering)):
            server.gaps.append(f"the script sets {names} under a condition; assumed the last value that it spells out")
        return server

    def _follow(self, words: list[str]) -> list[str]:
        """Apply a statement that sets variables. Return the words of any other, without its keywords."""
        if words[0] == "function":
            words = words[2:]
        while words and words[0] in _KEYWORDS:
            self._open_blocks += words[0] in _OPENERS
            self.open_braces += (words[0] == "{") - (words[0] == "}")
            words = words[1:]
        if not words:
            return []
        first, rest = words[0], words[1:]
        if first in _CLOSERS:
            self._open_blocks = max(self._open_blocks - 1, 0)
        elif first in ("eval", "export") and any(unknown_in(word.partition("=")[0]) for word in rest):
            self._around.gaps.append(f"what the script gives to `{first}` is unknown, and may set variables")
            if first == "eval":
                return words
        elif first in _DECLARATIONS:
            self._assign(rest, export=first == "export" or "-x" in rest)
        elif all(ASSIGNMENT.fullmatch(word) for word in words):
            self._assign(words, export=False)
        elif first == "unset":
            for name in rest:
                self.variables.values.pop(name, None)
        elif first == "shift" or words[:2] == ["set", "--"]:
            self._change_arguments(first, rest)
        elif first == "set" and rest:
            if re.fullmatch(r"[-+]\w*a\w*", rest[0]) or "allexport" in rest:
                self._exports_all = rest[0].startswith("-")
        elif first == "cd" and rest:
            folder = from_here(rest[-1])
            if not unknown_in(folder):  # else it is mostly the script's own, as in cd "$(dirname "$0")"
                start = "" if folder.startswith("~") else self._around.working_folder
                self._around.working_folder = posixpath.join(start, folder)
        else:
            self._around.add_pins(words)
            return words
        return []

    def _follow_bracket(self, bracket: str) -> None:
        if bracket == "(":
            values, folder = dict(self.variables.values), self._around.working_folder
            self._subshells.append(_Outside(values, dict(self._exported), folder, self._open_blocks))
        elif self._subshells and self._subshells[-1].open_blocks == self._open_blocks:  # else it ends a `case` pattern
            outside = self._subshells.pop()
            self.variables.values, self._exported = outside.values, outside.exported
            self._around.working_folder = outside.working_folder

    def _change_arguments(self, command: str, rest: list[str]) -> None:
        arguments = self.variables.arguments
        if command == "set":
            self.variables.set_arguments(rest[1:])
        elif not arguments:
            return
        else:
            count = int(rest[0]) if rest and rest[0].isdecimal() else 1
            self.variables.set_arguments(arguments[count:])
        if self._open_blocks or self._follows_a_test:
            self._around.gaps.append("the script changes its arguments under a condition; assumed that it does so once")

    def _assign(self, words: list[str], *, export: bool) -> None:
        values = self.variables.values
        for word in words:
            assignment = ASSIGNMENT.fullmatch(word)
            name = assignment[1] if assignment else word
            if export or self._exports_all:
                self._exported[name] = None
            if assignment is None:
                continue
            if self._open_blocks and name in values and unknown_in(assignment[3]):  # an option of the script's own
                self.variables.defaulted.append(name)
                continue
            if self._open_blocks or self._follows_a_test:
                self._conditional.append(name)
            values[name] = (values.get(name, "") if assignment[2] else "") + assignment[3]

    def _source(self, path: str) -> Iterator[list[str]]:
        if PurePosixPath(path).name in ("activate", "conda.sh") or path in self._sourcing:
            return
        text = self._around.read(path)
        if text is None:
            self._around.gaps.append(f"{shown(path)} is not on this host, so any variables that it sets are unknown")
            return
        self._sourcing.append(path)
        try:
            yield from self.commands(text)
        except InputError:
            self._around.gaps.append(f"{shown(path)} cannot be read to its end, so some variables may be unknown")
        self._sourcing.pop()
