"""`sapma check` and `sapma schema`"""

import json

from monitor.cli.options import ConfigArgument, DbOption
from monitor.errors import InputError, Unavailable


def check(config: ConfigArgument, db: DbOption = None) -> None:
    """Verify a config, its database and its topics, and say how long warm-up takes."""
    from monitor.config.loading import load_config
    from monitor.service.preflight import preflight
    from sinks.terminal import inert

    settings, failures = load_config(config), []
    print(f"ok    config: {inert(str(config)).plain}", flush=True)
    for finding in preflight(settings, db or settings.database.get_secret_value()):
        print(f"{finding.mark:<6}{inert(f'{finding.subject}: {finding.text}').plain}", flush=True)
        failures += [finding] * (finding.mark == "FAIL")
    if failures:
        kind = Unavailable if all(it.may_pass for it in failures) else InputError
        raise kind("\n".join(dict.fromkeys(f"{config}: {it.text}" for it in failures)))


def schema() -> None:
    """Print the config's JSON Schema, for an editor's completion."""
    from monitor.config.json_schema import config_schema

    print(json.dumps(config_schema(), indent=2))
