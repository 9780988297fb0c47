"""Tells URLs from paths, and takes the secrets out of them."""

import re

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_URL_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]{1,30}://[^\s'\"]+")
_PASSWORD = re.compile(r"(://[^/?:@]*):[^/?]*@")
_SECRET = re.compile(
    r"x-(amz|goog|oss)-.*|q-(sign-.*|signature|ak|key-time|header-list|url-param-list)"
    r"|(aws|oss)accesskeyid|googleaccessid|signature|expires|policy|key-pair-id|keyname"
    r"|(access_|auth_|security-)?token|api_?key|authorization|temp_url_(sig|expires)",
    re.IGNORECASE,
)
# Azure's names are so short that they count only beside "sig".
_AZURE_SECRET = re.compile(r"sig|s(e|t|p|v|r|s|i|pr|ip|rt|dd|es|cid|aoid|uoid|k(oid|tid|t|e|s|v))")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def unsigned(path: str) -> str:
    """Without a password or signature. The rest of a query stays: it may say which file is meant.

    "https://host/get?id=7&Expires=1&Signature=x" becomes "https://host/get?id=7".
    """
    if ("?" not in path and "@" not in path) or not is_url(path):
        return path
    return "::".join(map(_unsigned_hop, path.split("::")))


def _unsigned_hop(url: str) -> str:
    address, _, query = _PASSWORD.sub(r"\1@", url).partition("?")
    fields = [(field.partition("=")[0], field) for field in query.split("&")]
    azure = any(name == "sig" for name, _ in fields)
    kept = [
        field
        for name, field in fields
        if not (_SECRET.fullmatch(name) or (azure and _AZURE_SECRET.fullmatch(name)))
    ]
    return address + "?" + "&".join(kept) if any(kept) else address


def without_secrets(text: str) -> str:
    """`text`, with each URL in it unsigned."""
    return _URL_IN_TEXT.sub(lambda url: unsigned(url[0]), text)


def file_name(path: str) -> str:
    """The part that ends in the file's suffix: without a query or a chain of protocols."""
    if not is_url(path):
        return path
    return next(hop for hop in path.split("::") if "://" in hop).partition("?")[0]
