"""Where the page, the API and the daemon's own metrics are served."""

from monitor.config.fields import Section
from monitor.config.kafka import Password


class Http(Section):
    listen: str = "127.0.0.1:8080"
    token: Password | None = None
    url: str | None = None

    @property
    def page_url(self) -> str:
        """What links in notifications start with."""
        return (self.url or f"http://{self.listen}").rstrip("/")
