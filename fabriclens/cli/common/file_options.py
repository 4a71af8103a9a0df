"""The options that tell what files may not say of themselves."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fabriclens.cli.common.options import Host, Patterns, Zone
from fabriclens.model.errors import BadInputError

if TYPE_CHECKING:
    from fabriclens.service.files.read import FileHints


@dataclass(frozen=True)
class FileOptions:
    job: Annotated[str | None, Option(help="The job of the logs and dumps. Default: from their names.")] = (
        None
    )
    step: Annotated[str | None, Option(help="The step of the logs and dumps. Default: 0.")] = None
    host: Host = None
    port: Annotated[str | None, Option(help="The port on which packets were captured.")] = None
    gbps: Annotated[float | None, Option(min=0.001, help="Its speed, which sets the length of a pause.")] = (
        None
    )
    timezone: Zone = None
    pattern: Patterns = None

    def hints(self, config: Path | None) -> "FileHints":
        from fabriclens.config import checked_pattern, load_config
        from fabriclens.model.times import zone_named
        from fabriclens.service.files.read import FileHints

        for pattern in self.pattern or ():
            try:
                checked_pattern(pattern)
            except ValueError as error:
                raise BadInputError(f"--pattern {pattern}: {error}") from None
        zone = zone_named(self.timezone) if self.timezone else None
        settings = load_config(config)
        patterns = [*(self.pattern or ()), *settings.agent.progress_patterns]
        return FileHints(
            self.job, self.step, self.host, zone, patterns, self.port, self.gbps, settings.topology
        )
