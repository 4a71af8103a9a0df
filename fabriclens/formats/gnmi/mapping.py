"""Which paths a vendor is asked for, and what its leaves mean. Each vendor is one TOML file."""

import fnmatch
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path as File
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fabriclens.formats.cabling.neighbours import Neighbour
from fabriclens.formats.counters import WATCHDOG, Counter
from fabriclens.formats.gnmi.updates import Path
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import PORT_COUNTERS

_FOLDER = File(__file__).with_name("vendors")
VENDORS = sorted(file.stem for file in _FOLDER.glob("*.toml"))
GAUGES = frozenset({"queue_max_bytes", "queue_watermark_bytes", "rx_power_dbm", "tx_power_dbm"})
STATES = frozenset({"oper_status", "gbps", "last_clear", "if_index", "mac", "alias"})
NEIGHBOURS = frozenset(f"lldp_{name}" for name in Neighbour._fields[1:])
COUNTS = frozenset({WATCHDOG, *PORT_COUNTERS})
MAX_CACHED_PATHS = 1 << 18


class Leaf(BaseModel):
    model_config = ConfigDict(extra="forbid")
    column: str
    scale: float = Field(default=1, gt=0)
    fallback: int = 0


class _VendorFile(BaseModel):
    model_config = ConfigDict(extra="forbid")
    extends: str = ""
    port: int | None = None
    origin: str | None = None
    port_above_leaf: bool = False
    subscribe: list[str] = []
    leaves: dict[str, str | Leaf] = {}


class Rule(NamedTuple):
    pattern: str
    leaf: Leaf
    port_above_leaf: bool


class Subscription(NamedTuple):
    target: str
    origin: str
    path: str


@dataclass
class Vendor:
    port: int = 9339
    origin: str = ""
    subscribe: list[str] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    """The first that matches counts."""

    def __post_init__(self) -> None:
        self.meaning = lru_cache(MAX_CACHED_PATHS)(self._meaning)
        self._rule_for = lru_cache(MAX_CACHED_PATHS)(self._first_rule)

    @property
    def subscriptions(self) -> list[Subscription]:
        """Each is written [TARGET@][ORIGIN:]/PATH."""
        parts = (re.fullmatch(r"(?:(\w+)@)?(?:([\w-]+):)?(/.*)", text) for text in self.subscribe)
        return [Subscription(p[1] or "", p[2] or self.origin, p[3]) for p in parts if p]

    def _first_rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if fnmatch.fnmatchcase(name, rule.pattern)), None)

    def _meaning(self, path: Path) -> tuple[str, Counter] | None:
        """The port, and which of its counters or states the leaf is."""
        if not (rule := self._rule_for("/".join(name for name, _ in path if name))):
            return None
        keys: Sequence[str] = [value for _, keyed in path for _, value in keyed]
        if rule.port_above_leaf and len(path) > 1:
            keys = re.sub(r"^[A-Z_]+[:|]", "", path[-2][0]).split(":")
            # Ethernet0:3:periodic is another view of a queue.
            keys = keys if len(keys) <= 2 else ()
        if not keys:
            return None
        leaf = rule.leaf
        part = (tuple(keys[1:]), path[-1][0])
        return keys[0].removesuffix(" transceiver"), Counter(leaf.column, part, leaf.scale, leaf.fallback)


def load_vendor(name: str, extending: Sequence[str] = ()) -> Vendor:
    """`name` is one of VENDORS, or the path of a site's own file."""
    file = _FOLDER / f"{name}.toml" if name in VENDORS else File(name)
    if name in extending:
        raise BadInputError(f"{name}: the mapping extends itself")
    try:
        own = _VendorFile.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        known = ", ".join(VENDORS)
        raise BadInputError(f"vendor {name}: not one of {known}, nor a file ({error.strerror})") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BadInputError(f"{file}: not valid TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    base = load_vendor(own.extends, [*extending, name]) if own.extends else Vendor()
    rules = [
        Rule(pattern.strip("/"), Leaf(column=leaf) if isinstance(leaf, str) else leaf, own.port_above_leaf)
        for pattern, leaf in own.leaves.items()
    ]
    if unknown := sorted({rule.leaf.column for rule in rules} - COUNTS - GAUGES - STATES - NEIGHBOURS):
        raise BadInputError(f"{file}: there is no column {unknown[0]}; docs/sources/fabric.md lists them")
    origin = base.origin if own.origin is None else own.origin
    vendor = Vendor(own.port or base.port, origin, [*base.subscribe, *own.subscribe], rules + base.rules)
    if len(vendor.subscriptions) < len(vendor.subscribe):
        raise BadInputError(f"{file}: a path under subscribe must read [TARGET@][ORIGIN:]/PATH")
    return vendor


@cache
def any_vendor() -> Vendor:
    """For saved notifications, which do not say whose they are."""
    return Vendor(rules=[rule for name in VENDORS for rule in load_vendor(name).rules])
