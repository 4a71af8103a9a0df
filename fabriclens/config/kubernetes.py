"""The keys of [collect.kubernetes]."""

from pathlib import Path

from pydantic import Field

from fabriclens.config.base import Section


class KubernetesConfig(Section):
    kubeconfig: Path | None = None
    context: str = ""
    namespaces: list[str] = []
    selector: str = ""
    short_names: bool = False
    user_key: str = ""
    restart_wait_s: float = Field(default=600, ge=0)
