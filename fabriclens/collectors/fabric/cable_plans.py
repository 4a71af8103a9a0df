"""The site's cable plans and labels, read again when their files change."""

from collections.abc import Sequence
from pathlib import Path

from fabriclens.collectors.base import Reading
from fabriclens.config.fabric import TopologyConfig
from fabriclens.formats.files import FileReader
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Records

_KINDS = ("devices", "links", "ports", "port_labels")


class CablePlans:
    def __init__(self, files: Sequence[Path], topology: TopologyConfig) -> None:
        self._files, self._topology = files, topology
        self._read: dict[Path, tuple[int, list[Parsed]]] = {}

    def read(self, now: float) -> Reading:
        """If one file cannot be read, nothing is reported: half a plan would end the other half."""
        records: Records = {kind: [] for kind in _KINDS}
        records["port_labels"] += self._topology.label_records()
        notes = []
        for file in self._files:
            for parsed in self._parsed(file, now):
                notes += [f"{file}: {note}" for note in parsed.notes]
                for kind in _KINDS:
                    # A saved ibnetdiscover serves as a plan too.
                    plan = {"planned": 1, "discovered": None} if kind == "links" else {}
                    records[kind] += [row | plan | {"observed": None} for row in parsed.records.get(kind, ())]
        return Reading(records, frozenset(_KINDS), notes, all_along=True)

    def _parsed(self, file: Path, now: float) -> list[Parsed]:
        try:
            changed = file.stat().st_mtime_ns
        except OSError as error:
            raise BadInputError(f"collect.cable_plans: {file}: {error.strerror}") from None
        if self._read.get(file, (None,))[0] != changed:
            reader = FileReader(Origin(now))
            reader.add(file)
            parts = [part.parsed for part in reader.parts()]
            if not any(parsed.records.get("links") for parsed in parts):
                raise BadInputError(f"collect.cable_plans: {file} lists no cables")
            self._read[file] = (changed, parts)
        return self._read[file][1]
