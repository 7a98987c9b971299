"""What a path or a URI points to, for inputs and outputs alike."""

import os
import posixpath
import re
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from sparkridge.errors import require

PathLike = str | os.PathLike[str]
CLOUD_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss")
# A ? in a path is a wildcard, unless settings such as region=... follow it.
_URI = re.compile(r"([a-z][\w+.-]+):(?://([^/?]*))?(/.*?)??(\?\w+=.*)?", re.IGNORECASE | re.DOTALL)


class Location(NamedTuple):
    scheme: str  # Empty for this machine's files.
    authority: str
    path: str  # Absolute.
    settings: str = ""

    @classmethod
    def of(cls, name: PathLike) -> Self:
        text = os.fspath(name)
        require(text, "a path is empty")
        found = _URI.fullmatch(text) if ":/" in text else None
        if not found:
            return cls("", "", os.path.join(os.getcwd(), os.path.expanduser(text)))
        scheme, authority, path = found[1].lower(), found[2] or "", found[3] or "/"
        is_cut_secret = re.search(r":(?!\d*$)[^@\]]*$", authority) and "@" in path
        require(not is_cut_secret, f"the secret in {shown(text)} holds a /; write it as %2F")
        if scheme != "file":  # An object's key is taken as it is, and Hadoop tidies a path.
            tidy = path if scheme in CLOUD_SCHEMES else posixpath.normpath("/" + path.lstrip("/"))
            return cls(scheme, authority, tidy, found[4] or "")
        require(authority in ("", "localhost"), f"{text} names the host {authority}; write file:///PATH")
        # Hadoop writes such a path as it is, and Python with percent escapes.
        escaped_part = re.match(".*%[^/]*", path)
        return cls("", "", path if escaped_part and os.path.exists(escaped_part[0]) else unquote(path))

    @property
    def in_cloud(self) -> bool:
        return self.scheme in CLOUD_SCHEMES

    @property
    def root(self) -> str:
        return f"{self.scheme}://{self.authority}" if self.scheme else ""

    def cloud_filesystem(self) -> tuple[Any, str]:
        """Arrow's file system, and what its paths start with: the bucket or the container."""
        from pyarrow.fs import FileSystem

        filesystem, bucket = FileSystem.from_uri(f"{self.root}/{self.settings}")
        return filesystem, bucket.rstrip("/")


def alternatives(pattern: str) -> list[str]:
    """The patterns that a glob with {a,b} stands for."""
    if not (braces := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [path for choice in braces[1].split(",") for path in alternatives(before + choice + after)]


def shown(name: PathLike) -> str:
    """A name for messages and reports, without any password or token that a URI holds."""
    text = os.fspath(name)
    return re.sub(r"(?<=://)[^/@]*:[^@]*@|\?\w+=.*", "", text) if "://" in text else text


def cause_of(error: Exception) -> str:
    """Why a file system refused, without any secret."""
    return getattr(error, "strerror", None) or shown(str(error))
