"""Whether Slurm's PrivateData hides other users' jobs from the collector, and what mends that."""

import pwd
import re
import shlex
from collections.abc import Callable, Sequence

from fabriclens.model.errors import UnavailableError

SEE_ALL = ("OPERATOR", "ADMINISTRATOR")
# systemd would otherwise hand that user the folder that the server and the agent use too.
_OWN_STATE = (
    ", `StateDirectory=`, `StateDirectory=fabriclens-collect` and "
    "`BindPaths=/var/lib/fabriclens-collect:/var/lib/fabriclens`"
)


def operator_remedy(user: str, *, is_known: bool) -> str:
    """sacctmgr changes only a user that it knows, and knows one only with an account."""
    name = shlex.quote(user)
    change = f"modify user where name={name} set" if is_known else f"add user {name} account=root"
    return f"run `sacctmgr -i {change} adminlevel=operator`"


def hidden_from_commands(run: Callable[[Sequence[str]], str], uid: int) -> str | None:
    if uid == 0:
        return None
    try:
        settings = run(["scontrol", "show", "config"])
        owner = re.search(r"^SlurmUser\s+= (\S+)\((\d+)\)", settings, re.MULTILINE)
        if owner and int(owner[2]) == uid:
            return None
        if not re.search(r"^AccountingStorageType\s+= \S*slurmdbd", settings, re.MULTILINE):
            remedy = f"with `systemctl edit fabriclens-collect`, set `User={owner[1] if owner else 'slurm'}`"
            remedy += _OWN_STATE
            return _limit(uid, remedy) if _hides_jobs(settings) else None
        # slurmdbd.conf has a PrivateData of its own, for sacct.
        if not _hides_jobs(settings) and not _hides_jobs(run(["sacctmgr", "show", "config"])):
            return None
        user = _name_of(uid)
        asked = ["sacctmgr", "--noheader", "--parsable2", "show", "user", f"name={user}", "format=AdminLevel"]
        level = run(asked).strip().upper()
    except UnavailableError as error:
        return f"It is not known whether PrivateData hides other users' jobs: {error}."
    return None if level in SEE_ALL else _limit(uid, operator_remedy(user, is_known=bool(level)))


def _hides_jobs(settings: str) -> bool:
    return bool(re.search(r"^PrivateData\s+= \S*\bjobs\b", settings, re.MULTILINE))


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _limit(uid: int, remedy: str) -> str:
    return f"Slurm's PrivateData=jobs hides other users' jobs from the user {_name_of(uid)}; {remedy}."
