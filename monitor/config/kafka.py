"""How to reach Kafka."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FilePath

from monitor.config.fields import Duration, Name, Password, Section, switch
from sinks.times import SECOND


def _joined(servers: Any) -> Any:
    return ",".join(map(str, servers)) if isinstance(servers, list) else servers


class Tls(Section):
    ca_file: FilePath | None = Field(None, description="Trusted CAs; by default the system's.")
    cert_file: FilePath | None = Field(None, description="The client's certificate, as PEM.")
    key_file: FilePath | None = Field(None, description="Its key, unless in `cert_file`.")
    key_password: Password | None = None


class Sasl(Section):
    mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
        BeforeValidator(lambda name: str(name).upper()),
    ] = "PLAIN"
    username: str
    password: Password


class Kafka(Section):
    bootstrap_servers: Annotated[str, BeforeValidator(_joined)] = "localhost:9092"
    group: Name = Field("sapma", description="Each monitor joins the group GROUP.MONITOR.")
    start: Literal["earliest", "latest"] = Field(
        "earliest", description="Where a monitor with no stored offsets begins."
    )
    session_timeout: Duration = Field(
        10 * SECOND, ge=SECOND, description="A worker that is silent for so long is replaced."
    )
    tls: Annotated[Tls | None, BeforeValidator(switch)] = None
    sasl: Sasl | None = None
