"""What to call a caller."""

import pwd

from fabriclens.model.access import Caller


def name_of(caller: Caller) -> str | None:
    """None for an operators' token, which names nobody."""
    if caller.name or caller.uid is None:
        return caller.name
    try:
        return pwd.getpwuid(caller.uid).pw_name
    except KeyError:
        return f"uid {caller.uid}"
