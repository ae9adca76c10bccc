"""FIRST: tries a condition at one index after another, and computes nothing past the answer.

A search plans a window of candidates at once, and runs only its start. The rest shows which
versions later candidates will read, and only those are carried into the next window.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relfit.errors import SqlError
from relfit.sql.compiler import Compiled
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.parse.indices import FirstIndex, Indices, Range
from relfit.sql.parse.query import condition
from relfit.sql.scheduler.runner import FrameRunner
from relfit.sql.versions.frames import frames
from relfit.sql.versions.graph import Version, VersionGraph
from relfit.sql.versions.rules import Rule, spelled

_FIRST_WINDOW = 8
# A window doubles until it has this many versions, and takes no more candidates past the second.
_ENOUGH_VERSIONS, _MAX_VERSIONS = 4096, 50_000
# A candidate with so few versions is one frame, since cutting it would cost more than running it.
_ONE_FRAME = 16
# Searches that wait for one another in Python's stack.
_MAX_DEPTH = 100


@dataclass(frozen=True)
class Question:
    """A FIRST with values for all that it depends on. `rule` gives a row if its condition holds."""

    rule: Rule
    variables: Indices
    low: int
    high: int | None
    reader: Version | None = field(compare=False)


class Answer(NamedTuple):
    question: Question
    position: int
    scheduler: FrameRunner
    seconds: float


class _Candidate(NamedTuple):
    """The versions from `start` to `stop` are those that no earlier candidate needs."""

    position: int
    start: int
    stop: int


class _TooDeepError(Exception):
    """The search that waits at the top of the stack must be run first, from the bottom."""

    def __init__(self, question: Question):
        self.question = question


class Searches:
    """Answers one statement's FIRSTs, each once. With `guesses`, takes each range's start.

    `held` has the versions that were alive when a search ended, for the plan that asked.
    `answers` has the first answer for each FIRST of the text, and `questions` the first question.
    """

    def __init__(
        self, engine: Engine, parameters: Mapping[str, Any], guesses: bool, timed: bool = False
    ):
        self.held: dict[Version, Table] = {}
        self.questions: dict[Rule, Question] = {}
        self.answers: dict[Rule, Answer] = {}
        self._engine, self._parameters, self._timed = engine, parameters, timed
        self._only_guesses, self._guesses, self._has_guessed = guesses, False, False
        self._rules: dict[Hashable, Rule] = {}
        self._compiled: dict[Rule, Compiled] = {}
        self._found: dict[Question, int] = {}
        self._waiting: dict[Question, None] = {}
        self._depth = self._computed = 0

    def graph(self) -> VersionGraph:
        return self._engine.version_graph(self._parameters, self)

    def first_window(self, question: Question) -> VersionGraph:
        """The plan of a search's first candidates, for EXPLAIN."""
        graph = self.graph()
        scheduler = FrameRunner(self._engine, graph)
        if question.high is None or question.low <= question.high:
            self._window(question, graph, scheduler, question.low, _FIRST_WINDOW)
        return graph

    def resolver(
        self,
        ranges: Sequence[Range],
        values: Mapping[str, Any],
        reader: Callable[[], Version | None],
    ) -> Callable[..., int]:
        rules = {x.key: self._rule(x, values) for each in ranges for x in each.searches}

        def first(key: str, low: int, high: int | None, *variables: int) -> int:
            return self._answer(Question(rules[key], variables, low, high, reader()))

        return first

    def _rule(self, search: FirstIndex, values: Mapping[str, Any]) -> Rule:
        query = condition(search)
        used = {name: values[name] for name in sorted(query.parameters & values.keys())}
        ranges = tuple(Range(name, "0", None, False) for name in search.variables)
        rule = Rule("", ranges, None, query, search.place, used, query.parameters, search.heading)
        return self._rules.setdefault((search.key, *spelled(used).items()), rule)

    def _answer(self, question: Question) -> int:
        if question in self._found:
            return self._found[question]
        self.questions.setdefault(question.rule, question)
        if self._guesses or self._only_guesses:
            self._has_guessed = True
            return question.low
        if question in self._waiting:
            raise _error(question, "is part of a cycle: its condition depends on its own answer")
        if self._depth >= _MAX_DEPTH:
            raise _TooDeepError(question)
        if self._depth:
            return self._ask(question)
        pending = [question]
        while pending:
            try:
                self._ask(pending[-1])
                pending.pop()
            except _TooDeepError as deep:
                pending.append(deep.question)
                if len(pending) * _MAX_DEPTH**2 > self._engine.settings.max_versions:
                    raise self._too_many(deep.question, "waits for ever more searches") from None
        return self._found[question]

    def _ask(self, question: Question) -> int:
        self._waiting[question] = None
        self._depth += 1
        try:
            started = time.perf_counter()
            found, scheduler = self._search(question)
        finally:
            self._depth -= 1
            del self._waiting[question]
        self._found[question] = found
        answer = Answer(question, found, scheduler, time.perf_counter() - started)
        self.answers.setdefault(question.rule, answer)
        return found

    def _search(self, question: Question) -> tuple[int, FrameRunner]:
        graph, inherited = self.graph(), len(self.held)
        scheduler = FrameRunner(self._engine, graph, self._timed)
        start, size, least_rate = question.low, _FIRST_WINDOW, float("inf")
        for_good: dict[Version, Table] = {}
        with ExitStack() as stack:
            while question.high is None or start <= question.high:
                window, holds = self._window(question, graph, scheduler, start, size)
                if start == question.low:
                    advance = stack.enter_context(scheduler.running("searching", None))
                self._drop_held(inherited)
                for candidate, versions in _in_turn(window, graph, scheduler.describer.order):
                    for frame in self._frames(scheduler, versions):
                        scheduler.compute(frame)
                    advance(len(versions))
                    self._count(question, candidate, len(versions))
                    for version, is_for_good in holds[candidate.position]:
                        if is_for_good:
                            for_good[graph.version(version)] = scheduler.live[version]
                    if is_found := bool(scheduler.live[candidate.start].count):
                        break
                    scheduler.release(candidate.start)
                    for version, _ in holds[candidate.position]:
                        scheduler.release(version)
                self._carry(graph, scheduler)
                if is_found:
                    self.held.update(for_good)
                    return candidate.position, scheduler
                start = candidate.position + 1
                # More versions for each candidate mean that some were dropped and computed again.
                least_rate = min(least_rate, rate := len(graph) / len(holds))
                if len(window) > 1 and (len(graph) < _ENOUGH_VERSIONS or rate > 1.5 * least_rate):
                    size *= 2
        raise _error(question, _none_found(question))

    def _window(
        self, question: Question, graph: VersionGraph, scheduler: FrameRunner, start: int, size: int
    ) -> tuple[list[_Candidate], dict[int, list[tuple[int, bool]]]]:
        """The candidates to run, and for each the versions that its reader would want."""
        stop = start + size if question.high is None else min(start + size, question.high + 1)
        while True:
            planned: list[_Candidate] = []
            try:
                sure = self._plan(question, graph, range(start, stop), planned)
                holds = {x.position: self._holds(question, graph, x) for x in planned}
                graph.roots += [version for each in holds.values() for version, _ in each]
                scheduler.restart()
                break
            except SqlError:
                # An error past the answer is none, so it is raised only when its turn comes.
                if not planned or stop == start + 1:
                    raise
                stop = start + (len(planned) if len(planned) < stop - start else len(planned) // 2)
        if question.rule not in self._compiled:
            self._compiled[question.rule] = scheduler.describer.rule(planned[0].start)
        scheduler.describer.compiled[graph.rule_of[0]] = self._compiled[question.rule]
        is_last = planned[-1].position == question.high
        return planned[: min(sure, len(planned) if is_last else len(planned) * 3 // 4 or 1)], holds

    def _plan(
        self, question: Question, graph: VersionGraph, positions: range, planned: list[_Candidate]
    ) -> int:
        """Fill `planned`. Give how many of them need no FIRST whose answer is yet unknown."""
        graph.clear()
        sure = 0
        try:
            for position in positions:
                self._guesses, self._has_guessed, start = bool(planned), False, len(graph)
                graph.ask_query(question.rule, [(*question.variables, position)])
                graph.extend()
                sure += not planned or (sure == len(planned) and not self._has_guessed)
                planned.append(_Candidate(position, start, len(graph)))
                is_full = len(planned) > 2 and len(graph) - planned[0].stop > _MAX_VERSIONS
                if is_full or len(planned) > sure + 2:
                    break
        finally:
            self._guesses = False
        return sure

    def _holds(
        self, question: Question, graph: VersionGraph, candidate: _Candidate
    ) -> list[tuple[int, bool]]:
        if question.reader is None:
            return []
        self._found[question], self._guesses = candidate.position, True
        try:
            return [x for x in graph.would_read(question.reader) if x[0] < candidate.stop]
        finally:
            del self._found[question]
            self._guesses = False

    def _frames(self, scheduler: FrameRunner, versions: list[int]) -> Iterator[Sequence[int]]:
        describer = scheduler.describer
        if len(versions) <= _ONE_FRAME and describer.strategy == "greedy":
            return iter([versions])
        return frames(describer.graph, versions, describer.outline, describer.strategy)

    def _drop_held(self, inherited: int) -> None:
        """The plan has taken what it needs, but an outer search may yet need what came before."""
        while len(self.held) > inherited:
            self.held.popitem()

    def _carry(self, graph: VersionGraph, scheduler: FrameRunner) -> None:
        for version, table in scheduler.live.items():
            if graph.rule(version).table:
                table.protect()
                self.held[graph.version(version)] = table

    def _count(self, question: Question, candidate: _Candidate, versions: int) -> None:
        self._computed += versions
        if self._computed > self._engine.settings.max_versions:
            name = question.rule.ranges[-1].variable
            raise self._too_many(question, f"has come to {name} = {candidate.position}")

    def _too_many(self, question: Question, state: str) -> SqlError:
        most = self._engine.settings.max_versions
        return _error(
            question,
            f"{state}, and is past the limit of {most:,} versions. Check that it can end, or "
            f"raise the limit with SET max_versions = {most * 10}",
        )


def _in_turn(
    window: Sequence[_Candidate], graph: VersionGraph, order: Sequence[int]
) -> Iterator[tuple[_Candidate, list[int]]]:
    """Each candidate, and in the plan's order the versions that no earlier one needs."""
    turn_of = [len(window)] * len(graph)
    for turn, candidate in enumerate(window):
        turn_of[candidate.start : candidate.stop] = [turn] * (candidate.stop - candidate.start)
    # A gradient adds versions after all the candidates' own.
    for version in reversed(order) if graph.planned else ():
        for each in graph.inputs_of(version):
            turn_of[each] = min(turn_of[each], turn_of[version])
    turns: list[list[int]] = [[] for _ in range(len(window) + 1)]
    for version in order:
        turns[turn_of[version]].append(version)
    return zip(window, turns, strict=False)


def _none_found(question: Question) -> str:
    name, low, high = question.rule.ranges[-1].variable, question.low, question.high
    if high is not None and high < low:
        return f"has no index to try: its range is {low}...{high}"
    return (
        f"found no index: its condition holds for no {name} from {low} to {high}. "
        "Widen the range or the condition, or SET check_values = true to look for NULL and NaN"
    )


def _error(question: Question, problem: str) -> SqlError:
    rule = question.rule
    pairs = zip(rule.ranges, question.variables, strict=False)
    given = ", ".join(f"{each.variable} = {value}" for each, value in pairs)
    return SqlError(f"{rule.heading}{f', for {given},' * bool(given)} {problem}", rule.place)
