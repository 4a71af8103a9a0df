"""How each question is answered. Every module of this package is loaded, so a new one is listed nowhere."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Concatenate, Final, Literal, TypeAlias

from fabriclens.model.access import OPERATORS
from fabriclens.model.questions.backend import QUESTIONS
from fabriclens.model.questions.declaration import A, P, Question

if TYPE_CHECKING:
    from fabriclens.service.access.authorization import AuthorizedBackend
    from fabriclens.service.backend import LocalBackend

NAMES_NO_JOB: Final = "names no job"
InFull: TypeAlias = Callable[Concatenate["LocalBackend", P], A]
ForCaller: TypeAlias = Callable[Concatenate["AuthorizedBackend", P], A] | Literal["names no job"] | None


@dataclass(frozen=True)
class UseCase:
    in_full: Callable[..., Any]
    for_caller: ForCaller[..., Any]


_USE_CASES: dict[Question[..., Any], UseCase] = {}


def use_case(
    question: Question[P, A], *, for_caller: ForCaller[P, A] = None
) -> Callable[[InFull[P, A]], InFull[P, A]]:
    """The function answers in full. A server calls `for_caller` instead, which hides other people's jobs."""
    if question.roles != OPERATORS and not for_caller:
        raise TypeError(
            f"not only operators may ask {question.name}, so its use case must say how it treats other "
            "people's jobs: give for_caller a function, or NAMES_NO_JOB"
        )

    def register(in_full: InFull[P, A]) -> InFull[P, A]:
        if question in _USE_CASES:
            raise TypeError(f"the question {question.name} has two use cases")
        _USE_CASES[question] = UseCase(in_full, for_caller)
        return in_full

    return register


@cache
def load_use_cases() -> Mapping[Question[..., Any], UseCase]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    if missing := [question.name for question in QUESTIONS if question not in _USE_CASES]:
        raise TypeError(f"no function in {__name__} is the use case of {', '.join(missing)}")
    return _USE_CASES
