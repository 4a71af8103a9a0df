"""One file per cause, whose `find` goes from a step's window to the suspects that it finds there."""

import importlib
import pkgutil

from fabriclens.correlator.causes.common.suspects import Finder, Suspect, merged
from fabriclens.correlator.causes.pfc_storm import has_a_queue_behind_it
from fabriclens.correlator.window import StepWindow

_FILES = [module.name for module in pkgutil.iter_modules(__path__, f"{__name__}.") if not module.ispkg]
FINDERS: list[Finder] = sorted((importlib.import_module(name).find for name in _FILES), key=lambda f: f.order)


def find_suspects(window: StepWindow) -> list[Suspect]:
    suspects = merged(suspect for find in FINDERS for suspect in find(window))
    return [suspect for suspect in suspects if not has_a_queue_behind_it(suspect, suspects)]
