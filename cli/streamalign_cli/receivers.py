"""Where `forward` sends events. A URL may hold a secret anywhere, so messages name only its host."""

import json
import queue
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import SplitResult, unquote, urlsplit

import httpx
from paho.mqtt.client import CallbackAPIVersion, MQTTv5  # type: ignore[attr-defined]
from paho.mqtt.client import Client as MqttClient
from paho.mqtt.reasoncodes import ReasonCode

from streamalign_client import ClientError, Event

_SECONDS = 15  # for a receiver to confirm
_PORTS = {"mqtt": 1883, "mqtts": 8883}


class DeliveryError(ClientError):
    """The receiver has not confirmed an event."""


class Receiver(Protocol):
    host: str
    address: str  # without the password, which may change

    def send(self, model: str, event: Event) -> None: ...

    def close(self) -> None: ...


class Webhook:
    def __init__(self, url: str, headers: Sequence[str]) -> None:
        parts, self.host = _split(url, "--webhook", ("http", "https"))
        self._url, self.address = url, parts._replace(netloc=self.host).geturl()
        pairs = [each.partition(":") for each in headers]
        if not all(name.strip() and colon and (name + text).isprintable() for name, colon, text in pairs):
            raise ClientError("a --header is not valid; write it as in 'X-Token: 123'")
        given = [(name.strip().encode(), text.strip().encode()) for name, _, text in pairs]
        self._http = httpx.Client(headers=given, timeout=_SECONDS)

    def send(self, model: str, event: Event) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": f"{model}/{event.event}/{event.id}"}
        try:
            response = self._http.post(self._url, content=_message(model, event), headers=headers)
        except httpx.HTTPError as error:
            raise DeliveryError(f"no answer from {self.host} ({type(error).__name__})") from None
        if not response.is_success:
            raise DeliveryError(f"{self.host} answered {response.status_code} {response.reason_phrase}")

    def close(self) -> None:
        self._http.close()


class Broker:
    """MQTT 5, since an older broker also confirms a message that it has refused."""

    def __init__(self, url: str) -> None:
        self._parts, self.host = _split(url, "--mqtt", tuple(_PORTS))
        self._topic = unquote(self._parts.path).strip("/")
        if "+" in self._topic or "#" in self._topic + url:
            raise ClientError("the topic of --mqtt has a wildcard, + or #; messages go to TOPIC/EVENT")
        self.address = f"mqtt://{self.host}/{self._topic}"
        self._client: MqttClient | None = None
        self._replies: queue.SimpleQueue[ReasonCode | None] = queue.SimpleQueue()

    def send(self, model: str, event: Event) -> None:
        topic = f"{self._topic or f'streamalign/{model}'}/{event.event}"
        try:
            client = self._client if self._client and self._client.is_connected() else self._connected()
            client.publish(topic, _message(model, event), qos=1)
            self._await_reply()
        except (OSError, DeliveryError) as error:
            self.close()
            raise DeliveryError(f"the broker at {self.host} took no message: {error}") from None

    def close(self) -> None:
        if client := self._client:
            client.disconnect()
            client.loop_stop()
        self._client = None

    def _connected(self) -> MqttClient:
        self.close()
        parts, replies = self._parts, queue.SimpleQueue[ReasonCode | None]()
        client = MqttClient(CallbackAPIVersion.VERSION2, protocol=MQTTv5, reconnect_on_failure=False)
        client.on_connect = client.on_publish = lambda *arguments: replies.put(arguments[3])
        client.on_disconnect = lambda *_: replies.put(None)
        if parts.username:
            client.username_pw_set(unquote(parts.username), parts.password and unquote(parts.password))
        if parts.scheme == "mqtts":
            client.tls_set()
        self._client, self._replies = client, replies
        client.connect(str(parts.hostname), parts.port or _PORTS[parts.scheme])
        client.loop_start()
        self._await_reply()
        return client

    def _await_reply(self) -> None:
        try:
            reply = self._replies.get(timeout=_SECONDS)
        except queue.Empty:
            raise DeliveryError(f"it was silent for {_SECONDS} s") from None
        if reply is None or reply.is_failure:
            raise DeliveryError("it closed the connection" if reply is None else str(reply))


def _split(url: str, flag: str, schemes: Sequence[str]) -> tuple[SplitResult, str]:
    """With its host and port."""
    advice = f"it must start with {':// or '.join(schemes)}://HOST, and a password has %2F, %3F and %23 for /, ? and #"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0 and httpx.URL(url)
    except (ValueError, httpx.InvalidURL):
        is_valid = False
    if not is_valid:
        raise ClientError(f"the URL of {flag} is not valid: {advice}")
    return parts, parts.netloc.rpartition("@")[2]


def _message(model: str, event: Event) -> str:
    return json.dumps({"model": model, **event.model_dump()})
