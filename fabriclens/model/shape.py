"""The base of all queries, answers and settings."""

from pydantic import BaseModel, ConfigDict


class Shape(BaseModel):
    # A command uses few of them, and building all takes a tenth of a second.
    model_config = ConfigDict(defer_build=True)
