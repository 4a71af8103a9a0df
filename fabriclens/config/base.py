"""What all sections share."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from fabriclens.model.shape import Shape

Interval = Annotated[float, Field(ge=0.1, le=3600)]
VIRTUAL_PORTS = ["lo", "docker*", "veth*", "cni*", "cali*", "lxc*", "flannel*", "virbr*"]


class Section(Shape):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fabriclens"
