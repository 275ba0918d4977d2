"""How a URL is reached: through which proxy, and trusting which certificates."""

import os
import ssl
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from llmrix_core.errors import ConfigurationError


@dataclass(frozen=True, slots=True, eq=False)
class Address:
    """A URL with all that is needed to reach it."""

    url: str
    ca_file: Path | None = None
    proxy: str | None = field(default=None, repr=False)

    @property
    def tls(self) -> ssl.SSLContext | None:
        urls = (self.url, self.proxy or "")
        return tls_context(self.ca_file) if any(u.startswith("https:") for u in urls) else None


def proxy_for(url: str) -> str | None:
    """The environment's proxy for a URL. Loopback never goes through one."""
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(maxsize=16)
def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Built once for each CA file, since loading the roots takes tens of milliseconds."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigurationError(f"ca-file: cannot load {ca_file}: {error.strerror}") from None
    if ca_file is None and not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
        import certifi

        context.load_verify_locations(certifi.where())
    return context
