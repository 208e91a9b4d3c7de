"""Who may do what: bearer keys with scopes, and without keys, only the server's own account and web origin."""

import enum
import hmac
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request

from streamalign_server.problems import ProblemError
from streamalign_server.settings import ServerSettings, is_loopback

OPEN_PATHS = re.compile(r"/|/console[./].*|/healthz|/readyz|/v2/health/(live|ready)|/docs(/.*)?|/openapi\.json")
_NEEDS_A_KEY = "this route needs a key with the {} scope"
_ONLY_PREDICTS = "a server without keys lets other accounts only predict; give it keys, or pass --allow-no-keys"


class Scope(enum.IntEnum):
    """Each includes those before it."""

    NONE = 0
    PREDICT = 1
    LEARN = 2
    ADMIN = 3


def granted(settings: ServerSettings, path: str, headers: Headers, is_guest: bool) -> Scope:
    """Decided before any of the body is read. A guest is another account of this machine."""
    if OPEN_PATHS.fullmatch(path):
        return Scope.NONE
    if not settings.has_keys:
        _refuse_other_origins(settings, headers)
        return Scope.PREDICT if is_guest else Scope.ADMIN
    scheme, _, token = headers.get("authorization", "").partition(" ")
    keys = {Scope.ADMIN: settings.admin_keys, Scope.LEARN: settings.learn_keys, Scope.PREDICT: settings.predict_keys}
    for scope, secrets in keys.items() if scheme.lower() == "bearer" else ():
        if any(hmac.compare_digest(token.strip().encode(), key.get_secret_value().encode()) for key in secrets):
            return scope
    raise ProblemError(401, "unauthorized", "this server needs a valid key; send `Authorization: Bearer KEY`")


def _refuse_other_origins(settings: ServerSettings, headers: Headers) -> None:
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    try:
        # A page can point its own host name at 127.0.0.1, and would then count as the same origin.
        rebound = not settings.allow_no_keys and not is_loopback(urlsplit(f"//{host}").hostname or "")
        foreign = origin is not None and urlsplit(origin).netloc != host
    except ValueError:
        rebound = foreign = True
    if rebound:
        raise ProblemError(
            403, "foreign_host", "a server without keys answers only as localhost; set keys, or pass --allow-no-keys"
        )
    foreign = foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if foreign and origin not in settings.allowed_origins:
        detail = "a server without keys does not answer web pages of other origins; add this one to allowed_origins"
        raise ProblemError(403, "cross_origin", detail)


def require(request: Request, scope: Scope) -> None:
    if request.state.granted < scope:
        detail = _ONLY_PREDICTS if hasattr(request.state, "is_guest") else _NEEDS_A_KEY.format(scope.name.lower())
        raise ProblemError(403, "forbidden", detail)
