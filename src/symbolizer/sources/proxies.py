"""Which proxy a URL goes through, by the rules of libcurl, which elfutils' client uses."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network


def proxy_for(scheme: str, host: str) -> str | None:
    # A web server sets HTTP_PROXY from a request's header, so only its lower case counts.
    own = ["http_proxy"] if scheme == "http" else ["https_proxy", "HTTPS_PROXY"]
    proxy = _first_set(*own, "all_proxy", "ALL_PROXY")
    exempt = _first_set("no_proxy", "NO_PROXY").replace(",", " ").split()
    if not proxy or exempt == ["*"] or any(_covers(pattern, host) for pattern in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def _covers(pattern: str, host: str) -> bool:
    """A pattern is a domain, an address, or a network such as `fd00::/8`."""
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{pattern.strip('.').lower()}")
    with suppress(ValueError):
        return address in ip_network(pattern, strict=False)
    return False
