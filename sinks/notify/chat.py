"""Slack, e-mail, PagerDuty and the like, through Apprise."""

import logging

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

from sinks.notify.channel import Channel, Undelivered
from sinks.notify.message import Message
from sinks.terminal import inert

_TYPES = {
    "raised": NotifyType.WARNING,
    "escalated": NotifyType.FAILURE,
    "ended": NotifyType.SUCCESS,
}
# In a chat, "<!channel>" or "@everyone" in a key would call a whole team.
_DEFUSED = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u200b"})

logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)  # Its errors may quote a token.


class Chat(Channel):
    def check(self) -> None:
        asset = AppriseAsset(app_id="Sapma", app_desc="Sapma", async_mode=False)
        self._service = Apprise(asset=asset)
        if not self._service.add(self.url) or len(self._service) != 1:
            raise ValueError('"url" must be one URL that Apprise knows, such as "slack://...".')

    def send(self, message: Message, now: int) -> None:
        lines = [*map(_as_text, message.lines()), *filter(None, [message.link])]
        title, kind = _as_text(message.title), _TYPES[message.transition]
        if not self._service.notify("\n".join(lines), title, kind, NotifyFormat.TEXT):
            raise Undelivered("the service did not take it. Try the URL with `apprise -vv`")


def _as_text(line: str) -> str:
    return inert(line).plain.translate(_DEFUSED)
