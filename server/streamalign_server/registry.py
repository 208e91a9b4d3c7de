"""The models of this server, by name."""

from streamalign_server.hosted import Hosted


class Registry:
    def __init__(self, default: Hosted, warnings: list[str]) -> None:
        self.default, self.warnings = default, warnings
        self.settings, self.client = default.settings, default.log.client
        self.models = {default.name: default}
