"""What all sections share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Interval = Annotated[float, Field(ge=0.1, le=3600)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
