"""Fetching a task's photo from the one Label Studio that the user named, and from nowhere else."""

import base64
import json
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from starlette.exceptions import HTTPException as Refusal

from owseg.app.serving.workers import MOST_BODY_BYTES
from owseg.core.errors import InputError, UsageError

CLOUD_SCHEMES = ("s3", "gs", "azure-blob")
SECONDS_TO_WAIT = 30
SECONDS_TO_KEEP_ACCESS = 60
"""Label Studio's access tokens last five minutes by default."""

URL_CHARACTERS = "%/:?=&+,;@!$'()*[]"


class LabelStudio:
    """A Label Studio server.

    Attributes:
        key: a personal access token or a legacy token of one of its users.
    """

    def __init__(self, address: str, key: str | None) -> None:
        self.address, self.key = address.rstrip("/"), key
        if not _origin(address) or urlsplit(address).query:
            raise UsageError("`label_studio` must be an address such as http://localhost:8080.")
        self._access, self._expiry = "", 0.0
        # Photos and the key go to no proxy either.
        self._opener = build_opener(ProxyHandler({}), _OwnRedirects)

    def photo(self, stated: str, task: int) -> bytes:
        """Fetch what a task's data names: an upload, a local file, or a file of cloud storage."""
        if stated.partition("://")[0] in CLOUD_SCHEMES:
            uri = base64.urlsafe_b64encode(stated.encode(errors="replace")).decode()
            url = f"{self.address}/tasks/{task}/presign/?fileuri={uri}"
        elif stated.startswith("/") and not stated.startswith("//"):
            url = self.address + stated.removeprefix(urlsplit(self.address).path)
        elif _origin(url := stated) != _origin(self.address):
            raise InputError(f"{stated[:200]} is not fetched, since it is not at {self.address}.")
        url = quote(url, URL_CHARACTERS, errors="replace")
        return self._send(Request(url, headers=self._authorization()))

    def _authorization(self) -> dict[str, str]:
        if not self.key:
            return {}
        if self.key.count(".") != 2:  # A personal access token is a JWT, and a legacy token is not.
            return {"Authorization": f"Token {self.key}"}
        if time.monotonic() >= self._expiry:
            body, headers = {"refresh": self.key}, {"Content-Type": "application/json"}
            url = f"{self.address}/api/token/refresh/"
            self._access = json.loads(self._send(Request(url, json.dumps(body).encode(), headers)))[
                "access"
            ]
            self._expiry = time.monotonic() + SECONDS_TO_KEEP_ACCESS
        return {"Authorization": f"Bearer {self._access}"}

    def _send(self, request: Request) -> bytes:
        try:
            with self._opener.open(request, timeout=SECONDS_TO_WAIT) as response:
                content: bytes = response.read(MOST_BODY_BYTES + 1)
        except (OSError, HTTPException) as error:
            is_refused = isinstance(error, HTTPError) and error.code in (401, 403)
            mend = (
                " Set LABEL_STUDIO_API_KEY to a token from its account page." if is_refused else ""
            )
            raise InputError(f"{request.full_url} cannot be fetched: {error}.{mend}") from error
        if len(content) > MOST_BODY_BYTES:
            raise Refusal(413, f"{request.full_url} has over {MOST_BODY_BYTES // 2**20} MB.")
        return content


class _OwnRedirects(HTTPRedirectHandler):
    """Follows a redirect only within the server that made it."""

    def redirect_request(self, req: Request, *arguments: Any) -> Request | None:
        response, *_, target = arguments
        if _origin(target) != _origin(req.full_url):
            response.close()
            raise InputError(
                f"{req.full_url} leads to {urlsplit(target).netloc}, where nothing is fetched. "
                "For cloud storage, switch off its pre-signed URLs in Label Studio."
            )
        return super().redirect_request(req, *arguments)


def _origin(url: str) -> tuple[str, str, int] | None:
    """Return a web address's scheme, host and port, or `None` for any other text."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc:
            return parts.scheme, parts.hostname, parts.port or (80, 443)[parts.scheme == "https"]
    except ValueError:
        pass
    return None
