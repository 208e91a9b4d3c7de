"""One method for each route."""

from streamalign_client.calls.correcting import Correcting
from streamalign_client.calls.managing import Managing
from streamalign_client.calls.predicting import Predicting
from streamalign_client.calls.teaching import Teaching


class Calls(Predicting, Teaching, Correcting, Managing):
    """`AsyncClient` awaits these, and `Client` runs each to its end."""
