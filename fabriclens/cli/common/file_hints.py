"""From a command's options to what its files may not say of themselves."""

from pathlib import Path

from fabriclens.config import checked_pattern, load_config
from fabriclens.model.errors import BadInputError
from fabriclens.model.times import zone_named
from fabriclens.service.files.read import FileHints


def make_hints(
    job: str | None,
    step: str | None,
    host: str | None,
    zone: str | None,
    patterns: list[str] | None,
    config: Path | None,
    port: str | None = None,
    gbps: float | None = None,
) -> FileHints:
    for pattern in patterns or ():
        try:
            checked_pattern(pattern)
        except ValueError as error:
            raise BadInputError(f"--pattern {pattern}: {error}") from None
    time_zone = zone_named(zone) if zone else None
    settings = load_config(config)
    patterns = [*(patterns or ()), *settings.agent.progress_patterns]
    return FileHints(job, step, host, time_zone, patterns, port, gbps, settings.topology)
