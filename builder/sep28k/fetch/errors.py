"""The reasons why an episode is unavailable, and the cancellation of a run."""

import threading
from concurrent.futures import CancelledError

import requests
import urllib3
from requests.exceptions import InvalidProxyURL, InvalidSchema, ProxyError, SSLError

from sep28k.errors import Sep28kError

DIFFERENT_RECORDING = "its pauses do not match the recording that was labelled"
_PROXY_VARIABLES = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY"
PROXY_LOGIN = f"The proxy requires a login (HTTP 407); put USER:PASSWORD@ in {_PROXY_VARIABLES}."


class EpisodeUnavailableError(Sep28kError):
    """An episode gives no clips. If the error is `transient`, a later attempt may succeed."""

    def __init__(self, cause: str, *, transient: bool = False) -> None:
        super().__init__(cause)
        self.transient = transient


def raise_if_cancelled(cancelled: threading.Event, seconds: float = 0) -> None:
    """Sleep for `seconds`, and raise `CancelledError` as soon as the run is cancelled."""
    if cancelled.wait(seconds):
        raise CancelledError


def translate_request_error(error: Exception) -> Sep28kError:
    """Return our error for a failed request. A proxy's misconfiguration stops the whole run."""
    match error:
        case InvalidSchema() if "SOCKS" in str(error):
            return Sep28kError("A SOCKS proxy requires a package: pip install 'requests[socks]'.")
        case InvalidProxyURL() | urllib3.exceptions.ProxySchemeUnknown():
            return Sep28kError(f"The proxy's address is invalid; check {_PROXY_VARIABLES}.")
        case ProxyError() if "Tunnel connection failed: 407" in str(error):
            return Sep28kError(PROXY_LOGIN)
        case requests.TooManyRedirects():
            return EpisodeUnavailableError("the URL has a redirect loop")
        case InvalidSchema():
            return EpisodeUnavailableError("the URL redirects to one that is not http or https")
        case ValueError():
            return EpisodeUnavailableError("the URL is invalid")
        case ProxyError():
            cause = f"no connection through the proxy; check {_PROXY_VARIABLES}"
        case SSLError() if "CERTIFICATE_VERIFY_FAILED" in str(error):
            cause = "the host's certificate is not trusted; set REQUESTS_CA_BUNDLE to trust it"
        case SSLError():
            cause = "the TLS connection failed"
        case requests.Timeout() | urllib3.exceptions.TimeoutError():
            cause = "the connection timed out"
        case requests.ConnectionError():
            cause = "no connection to the host"
        case _:
            cause = "the download was interrupted"
    return EpisodeUnavailableError(cause, transient=True)
