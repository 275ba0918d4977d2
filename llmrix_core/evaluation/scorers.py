"""What a scorer is, and those that call no model."""

import inspect
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llmrix_core.evaluation.samples import EvaluationError, Sample
from llmrix_core.router import Router


@dataclass(frozen=True, slots=True)
class Case:
    """An answer to score.

    Attributes:
        text: What the model said.
        accepted: The sample's right answers. If a shadow log gives none and the scorer needs one,
            it is the primary answer, and `against_primary` is true.
    """

    text: str
    sample: Sample
    accepted: tuple[str, ...] = ()
    against_primary: bool = False

    @property
    def expected(self) -> str | None:
        """The first right answer."""
        return self.accepted[0] if self.accepted else None


class Score(NamedTuple):
    """From 0 to 1, with a reason that the report shows."""

    value: float
    reason: str | None = None


class Scorer(ABC):
    """The base of all scorers. A plain function of a `Case` will do in place of one.

        class Short(Scorer):
            name = "short"

            async def score(self, case, router):
                return Score(len(case.text) < 80)

    Attributes:
        needs_expected: Whether it compares with a right answer.
    """

    name = "scorer"
    needs_expected = False

    @abstractmethod
    async def score(self, case: Case, router: Router) -> Score:
        """Score one answer. If it raises, the score is unknown."""

    def prepare(self, router: Router) -> object:
        """Check the settings, and return all that the scores depend on, as plain data.

        Stored scores are used again only while that stays the same. With `None` they never are.
        """
        return None

    def check(self, sample: Sample) -> None:
        """Raise `EvaluationError` for a sample that cannot be scored. No call was made yet."""
        return


class ExactMatch(Scorer):
    """1 if the answer is a right one. Space around it and Unicode's composed forms don't count."""

    needs_expected = True

    def __init__(self, *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self.name = "exact match" + ", any case" * ignore_case

    async def score(self, case: Case, router: Router) -> Score:
        """1 for a right answer, and otherwise 0."""
        return Score(_is_among(case.text, case.accepted, self._ignore_case))


class Pattern(Scorer):
    """Scores by a regular expression.

        Pattern()                           # each sample's `expected` is one, to be found
        Pattern(r"^\\d+$")                   # this one is to be found in every answer
        Pattern(r"Total: (?P<answer>\\d+)")  # the group's last match is to equal `expected`

    A primary answer that stands in for `expected` is never read as a regular expression.
    """

    def __init__(self, pattern: str | None = None, *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self._pattern = None if pattern is None else self._compile(pattern, "the pattern")
        self.needs_expected = self._pattern is None or "answer" in self._pattern.groupindex
        self.name = f"pattern {pattern or 'in expected'}" + ", any case" * ignore_case

    def check(self, sample: Sample) -> None:
        """Refuse a sample whose own pattern is empty or malformed."""
        for text in sample.accepted if self._pattern is None else ():
            self._compile(text, '"expected"')

    async def score(self, case: Case, router: Router) -> Score:
        """1 if the answer fits the pattern, and otherwise 0."""
        text, accepted = _plain(case.text), case.accepted
        if self._pattern is None:
            patterns = [re.escape(_plain(a)) if case.against_primary else a for a in accepted]
            return Score(any(self._compile(p, '"expected"').search(text) for p in patterns))
        if not self.needs_expected:
            return Score(bool(self._pattern.search(text)))
        if case.against_primary:
            if (primary := _last_answer(self._pattern, accepted[0])) is None:
                raise EvaluationError("the pattern is not in the primary answer")
            accepted = (primary,)
        if (found := _last_answer(self._pattern, text)) is None:
            return Score(0, "The pattern is not in the answer.")
        return Score(_is_among(found, accepted, self._ignore_case), f"Found: {found}")

    def _compile(self, pattern: str, what: str) -> re.Pattern[str]:
        if not pattern:
            raise EvaluationError(f"{what} is empty, so it would match every answer")
        try:
            flags = re.IGNORECASE if self._ignore_case else re.NOFLAG
            return re.compile(_as_it_looks(pattern), flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise EvaluationError(f"{what} is not a regular expression: {error}") from None


class Custom(Scorer):
    """Your own function of a `Case`, sync or async. It returns a bool, 0 to 1, or a `Score`.

        Custom(lambda case: case.expected in case.text, needs_expected=True)

    Nobody can tell when a function's behaviour has changed, so each run scores anew. If that is
    costly, give a `version`: stored scores then last until you change it.
    """

    def __init__(
        self,
        function: Callable[[Case], Any],
        *,
        needs_expected: bool = False,
        version: str | None = None,
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise EvaluationError(f"a scorer is a function or a Scorer object, not {function!r}")
        self._function, self.needs_expected, self._version = function, needs_expected, version
        self.name = getattr(function, "__name__", type(function).__name__)

    def prepare(self, router: Router) -> object:
        """The version that was given, since a function's code cannot be compared."""
        return self._version

    async def score(self, case: Case, router: Router) -> Score:
        """What the function returns, as a `Score`."""
        result = self._function(case)
        if inspect.isawaitable(result):
            result = await result
        return result if isinstance(result, Score) else Score(result)


def _plain(text: str) -> str:
    return _as_it_looks(text).strip()


def _as_it_looks(text: str) -> str:
    """Editors change these unseen: accents' composition, line ends and no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ")


def _is_among(text: str, accepted: tuple[str, ...], ignore_case: bool) -> bool:
    fold = str.casefold if ignore_case else str
    return fold(_plain(text)) in [fold(_plain(right)) for right in accepted]


def _last_answer(pattern: re.Pattern[str], text: str) -> str | None:
    found = [match["answer"] for match in pattern.finditer(_plain(text))]
    return found[-1] if found else None
