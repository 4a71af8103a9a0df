"""The `fabriclens` command, to which each module adds its own."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def command(name: str = "", *, group: typer.Typer = app, **settings: Any) -> Callable[[Any], Any]:
    """As Typer's own, but a parameter that is a dataclass stands for its fields, each of them an option."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        declared = inspect.signature(function).parameters
        bundles: dict[str, Any] = {
            key: it.annotation for key, it in declared.items() if is_dataclass(it.annotation)
        }
        options = [
            option.replace(kind=option.KEYWORD_ONLY)
            for key, it in declared.items()
            for option in (inspect.signature(it.annotation).parameters.values() if key in bundles else [it])
        ]

        @functools.wraps(function)
        def run(**given: Any) -> None:
            for key, bundle in bundles.items():
                given[key] = bundle(**{field.name: given.pop(field.name) for field in fields(bundle)})
            function(**given)

        vars(run)["__signature__"] = inspect.Signature(options)
        return group.command(name or function.__name__, **settings)(run)

    return register
