import subprocess
from contextlib import suppress

import httpx
import pytest
from msgspec.structs import replace

from monitor.service.clock import Clock
from sinks.times import MINUTE
from tests.monitor.service.site import wait_for
from tests.services.host import free_ports
from tests.sinks.samples import alarm, rows

MARKUP = "<!channel> @everyone <b>\x1b[2J"


def test_a_webhook_gets_its_headers(pager, receiver):
    pager.use("webhook", receiver.url, headers={"Authorization": "Bearer x"})
    pager.commit(alarm()).deliver()
    assert receiver.headers[0]["Authorization"] == "Bearer x"


def test_a_chat_message_has_figures_and_a_link_and_no_markup(pager, receiver):
    pager.use("apprise", receiver.url.replace("http", "json"))
    odd = alarm(series=MARKUP, summary=f"High for {MARKUP}.")
    pager.commit(odd).deliver().commit(replace(odd, ended_at=pager.time, resolution="recovered"))
    pager.deliver()
    raised, ended = receiver.bodies
    assert "Observed 200, expected 100." in raised["message"]
    assert raised["message"].endswith("https://page/alarms/a1")
    assert not any(it in raised["title"] + raised["message"] for it in ("<", "@e", "\x1b"))
    assert (ended["title"], ended["type"]) == (raised["title"], "success")


def test_an_unreachable_service_is_tried_again_and_its_url_stays_secret(pager, caplog):
    for kind, scheme in (("webhook", "http"), ("apprise", "json")):
        pager.use(kind, f"{scheme}://me:hunter2@127.0.0.1:{free_ports(1)[0]}/hunter2")
        pager.commit(alarm()).deliver(MINUTE)
    ((state, attempts, error),) = rows(pager.database, "select state, attempts, error from outbox")
    assert (state, attempts) == ("pending", 2)
    assert "hunter2" not in caplog.text + error


@pytest.fixture
def alertmanager(program, tmp_path):
    address, config = f"127.0.0.1:{free_ports(1)[0]}", tmp_path / "alertmanager.yml"
    config.write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    options = {"config.file": config, "storage.path": tmp_path, "web.listen-address": address}
    command = [program("prometheus-alertmanager", "prometheus-alertmanager")]
    command += ["--cluster.listen-address=", *(f"--{k}={v}" for k, v in options.items())]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready").is_success

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


def test_alertmanager_shows_one_alert_firing_renewed_and_then_resolved(pager, alertmanager):
    def firing():
        return httpx.get(f"{alertmanager}/api/v2/alerts").raise_for_status().json()

    pager.use("alertmanager", alertmanager)
    pager.time = Clock().now() - 2 * MINUTE
    odd = alarm(raised_at=pager.time, key={"region": "eu", "user.kind": MARKUP, "kind": ""})
    pager.commit(odd).deliver()
    (first,) = firing()
    assert (first["labels"]["region"], first["labels"]["user_kind"]) == ("eu", MARKUP)
    assert first["generatorURL"] == "https://page/alarms/a1"

    pager.commit(replace(odd, score=3, metric="errors")).deliver(MINUTE)
    (renewed,) = firing()
    assert renewed["fingerprint"] == first["fingerprint"] and renewed["endsAt"] > first["endsAt"]
    assert (renewed["annotations"]["score"], renewed["annotations"]["metric"]) == ("3", "errors")

    pager.commit(replace(odd, ended_at=pager.time, resolution="recovered")).deliver()
    assert firing() == []
