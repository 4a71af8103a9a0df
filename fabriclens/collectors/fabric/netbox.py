"""The cable plan in a site's NetBox.

Not with pynetbox, which follows the server's paging links wherever they lead, with the token.
"""

import re
from contextlib import suppress

import httpx

from fabriclens.collectors.base import Reading
from fabriclens.collectors.fabric.http import checked_url, client_options
from fabriclens.config.fabric import NetboxConfig
from fabriclens.formats.cabling import netbox
from fabriclens.formats.parsed import Origin
from fabriclens.formats.shapes import load_json
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, UnavailableError

PAGE_SIZE = 1000  # NetBox's default for MAX_PAGE_SIZE; a server with a lower one sends less
MAX_DETAIL_LENGTH = 200
_ADDRESS = "set collect.netbox.url to the address of NetBox's front page"
_TOKEN = "set collect.netbox.token to a token whose user may view DCIM > Interface"
_REMEDIES = {400: "mend collect.netbox.filters, which take slugs", 401: _TOKEN, 403: _TOKEN, 404: _ADDRESS}


class Netbox:
    def __init__(self, config: NetboxConfig) -> None:
        url = checked_url(re.sub(r"/api/?$", "", config.url), "collect.netbox.url")
        options = client_options(config, url, "collect.netbox")
        # Every version takes every kind of token under this word, and those before 4.5 under no other.
        headers = {
            name: re.sub(r"^((Bearer|Token) )+", "Token ", it) for name, it in options["headers"].items()
        }
        if not all(it.isascii() and it.isprintable() for it in headers.values()):
            raise BadInputError("collect.netbox.token holds more than a token")
        options["headers"] = headers
        self._config, self._http = config, httpx.Client(base_url=url, **options)

    def read(self, now: float) -> Reading:
        """If one page cannot be read, nothing is reported: half a plan would end the other half."""
        pages = [self._page(after=0)]
        # By id, and not by the link: a proxy may get its host wrong, and an edit shifts its offset.
        while pages[-1].next and pages[-1].results:
            pages.append(self._page(after=pages[-1].results[-1].id))
        parsed = netbox.read_interfaces([it for page in pages for it in page.results], Origin(now))
        if not (links := parsed.records["links"]):
            raise UnavailableError(
                'NetBox lists no path between two interfaces whose cables have the status "connected"; '
                "it needs NetBox 3.3 or later, and collect.netbox.filters that match some devices"
            )
        records = {"links": [link | {"observed": None} for link in links]}
        return Reading(records, frozenset(records), parsed.notes, all_along=True)

    def _page(self, after: int) -> netbox.Page:
        # From 4.0, `fields` halves the server's work.
        fields = ",".join(netbox.Interface.model_fields)
        own = {
            "cabled": "true",
            "ordering": "id",
            "id__gt": str(after),
            "limit": str(PAGE_SIZE),
            "fields": fields,
        }
        try:
            response = self._http.get("api/dcim/interfaces/", params=self._config.filters | own)
        except httpx.TimeoutException:
            longer = f"set collect.netbox.timeout_s = {2 * self._config.timeout_s:g}"
            raise UnavailableError(f"no answer from NetBox in time; if it is only slow, {longer}") from None
        except httpx.HTTPError as error:
            remedy = "set collect.netbox.ca_file" if "CERTIFICATE_VERIFY" in str(error) else _ADDRESS
            raise UnavailableError(
                f"no answer from NetBox ({str(error) or type(error).__name__}); {remedy}"
            ) from None
        reply = None
        with suppress(BadInputError):
            reply = load_json(response.content)
        if not response.is_success or not isinstance(reply, dict):
            raise UnavailableError(_refusal(response, reply))
        page = netbox.parse_page(reply)
        ids = [after, *(interface.id for interface in page.results)]
        if ids != sorted(set(ids)):
            raise UnavailableError(f"NetBox's pages overlap, as if a proxy dropped the query; {_ADDRESS}")
        return page


def _refusal(response: httpx.Response, reply: object) -> str:
    text = f"NetBox answered with HTTP status {response.status_code}"
    if response.is_redirect:
        target = response.headers.get("location", "").partition("?")[0]
        target = units.shortened(target, MAX_DETAIL_LENGTH)
        return f"{text}, and the token does not follow it to {target}; {_ADDRESS}"
    if not isinstance(reply, dict):
        # Django answers so to a host name that is not among its ALLOWED_HOSTS.
        return f"{text} and no JSON" + f"; {_ADDRESS}" * (not response.is_server_error)
    detail = units.shortened(str(reply.get("detail", reply)), MAX_DETAIL_LENGTH)
    return "; ".join(filter(None, (f"{text} ({detail})", _REMEDIES.get(response.status_code))))
