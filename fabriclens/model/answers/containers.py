"""What an agent learns from the server of the containers on its node."""

from pydantic import Field

from fabriclens.model.questions.queries import ClusterQuery
from fabriclens.model.shape import Shape


class Container(Shape):
    container: str = Field(description="The runtime's id.")
    namespace: str
    pod: str
    name: str
    job: str
    step: str
    rank: int | None = Field(description="The first of its ranks, going by its pod's index.")
    ranks: int | None = Field(description="0 for a launcher.")


class ContainersQuery(ClusterQuery):
    host: str


class Containers(Shape):
    containers: list[Container]
