"""The schema registry, by its REST API. While it is away, nothing is read and nothing is lost."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from monitor.config.kafka import Kafka, SchemaRegistry
from monitor.errors import InputError, Unavailable
from monitor.service.kafka_client import ssl_context

if TYPE_CHECKING:
    from monitor.sources.avro import Decode

AsJson = Callable[[Iterable[bytes | None]], list[bytes | None]]

_ANSWER_SECONDS = 10
_SCHEMAS_KEPT = 4096
_NO_SUCH_SCHEMA = 40403  # Any other 404 may be a wrong address, and must not cost events.


def translator(kafka: Kafka) -> AsJson:
    """It turns a topic's messages into JSON, and may raise `Unavailable`."""
    if kafka.schema_registry is None:
        return list
    try:
        from monitor.sources.avro import as_json
    except ImportError:
        raise InputError('kafka.schema_registry needs the "avro" extra, or fastavro.') from None
    decoder_for = lru_cache(_SCHEMAS_KEPT)(_Registry(kafka.schema_registry).decoder_for)
    return partial(as_json, decoder_for=decoder_for)


class _Registry:
    def __init__(self, settings: SchemaRegistry) -> None:
        self._url, password = settings.url.rstrip("/"), settings.password
        self._login = (settings.username or "", password.get_secret_value()) if password else None
        self._trust = settings.tls and ssl_context(settings.tls, "kafka.schema_registry.tls")

    def decoder_for(self, schema_id: int) -> "Decode | str":
        """Or else why the messages of this schema are invalid."""
        from monitor.sources.avro import avro_decoder

        if (found := self._get(f"/schemas/ids/{schema_id}")) is None:
            return f"the schema registry has no schema {schema_id}"
        if (kind := found.get("schemaType", "AVRO")) == "JSON":
            return bytes
        if kind != "AVRO":
            return f"schema {schema_id} is {kind}; only Avro and JSON are read"
        texts = list(self._with_references(found, set()))
        try:
            return avro_decoder(list(map(json.loads, texts)))
        except Exception as error:  # The parser's errors share no base.
            return f"schema {schema_id} is not valid Avro: {error}"

    def _with_references(self, found: dict[str, Any], seen: set[str]) -> Iterator[str]:
        for own in found.get("references") or ():
            path = f"/subjects/{quote(own['subject'], safe='')}/versions/{int(own['version'])}"
            if path not in seen:
                seen.add(path)
                # A version that was deleted still describes old messages.
                if referred := self._get(f"{path}?deleted=true"):
                    yield from self._with_references(referred, seen)
        yield found["schema"]

    def _get(self, path: str) -> dict[str, Any] | None:
        import httpx

        place = f"The schema registry at {self._url}"
        try:
            answer = httpx.get(
                self._url + path,
                auth=self._login,
                verify=self._trust or True,
                timeout=_ANSWER_SECONDS,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"{place} gave no answer: {error or 'timed out'}.") from None
        if answer.status_code in (401, 403):
            raise InputError(f'{place} refused access. Check "username" and "password".')
        try:
            document = dict(answer.json())
        except (ValueError, TypeError):
            document = {}
        if answer.is_success and "schema" in document:
            return document
        if document.get("error_code") == _NO_SUCH_SCHEMA:
            return None
        raise Unavailable(f"{place} gave HTTP {answer.status_code} and no schema for {path}.")
