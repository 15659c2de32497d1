"""The disk cache: bytes under a key, shared between the processes of one user.

No process waits for another. An entry is written under another name and then renamed. Each write
appends its size to a ledger, so the folder is listed only when it may be too large. Whatever goes
wrong with the disk is a miss.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import os
import re
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from tensmith import _native

_DEFAULT_MEGABYTES = 4096
_HEADER = struct.Struct("<8s32sQI")  # magic, digest of the key, size and CRC-32 of the data
_MAGIC = b"tensmith"
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.tensmith")
_PARTIAL = "partial"
_LEDGER = "ledger.tensmith"
_BLOCK_BYTES = 4096  # a file takes whole blocks
_LEDGER_LINES = 1000  # a longer ledger is replaced by a count of the folder
_KEPT_SHARE = 0.8  # of the limit, so that many writes fit before the next eviction
_ABANDONED_SECONDS = 3600


def key_of(*parts: str | bytes) -> str:
    """A key for these parts, which holds only for this build of tensmith on this kind of CPU."""
    digest = hashlib.sha256(_identity())
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(struct.pack("<?Q", isinstance(part, str), len(data)))
        digest.update(data)
    return digest.hexdigest()


def read(key: str) -> bytes | None:
    """What was written under the key, or None."""
    if _limit() == 0:
        return None
    try:
        path = _folder(create=False) / _name(key)
        with open(path, "rb", opener=_open_private) as file:
            header = file.read(_HEADER.size)
            size = os.fstat(file.fileno()).st_size - _HEADER.size
            if size < 0 or _HEADER.unpack(header)[:3] != (_MAGIC, _digest(key), size):
                return None
            data = file.read(size)
            if header != _header(key, data):
                return None
            with contextlib.suppress(OSError):
                _mark_used(file.fileno())
            return data
    except OSError:
        return None


def write(key: str, data: bytes) -> None:
    """Keeps the data, if there is room, in place of the entries that were used longest ago."""
    limit, size = _limit(), _on_disk(_HEADER.size + len(data))
    if size > limit:
        return
    with contextlib.suppress(OSError):
        folder = _folder(create=True)
        _remove_abandoned(folder / _PARTIAL)
        partial = folder / _PARTIAL / _name(os.urandom(16).hex())
        try:
            with open(partial, "xb", opener=_open_private) as file:
                file.write(_header(key, data))
                file.write(data)
                file.flush()
                _mark_used(file.fileno())
            partial.replace(folder / _name(key))
        finally:
            partial.unlink(missing_ok=True)
        if _charge(folder / _LEDGER, size) > limit:
            _evict(folder, limit)


@functools.cache
def _identity() -> bytes:
    digest = hashlib.sha256(_native.build_id().encode() + _native.native_target().encode())
    package = Path(__file__).parent
    # Without the sources, as in a frozen application, the version has to do.
    digest.update(_native.version.encode())
    for source in sorted([*package.glob("*.py"), *package.glob("_*/**/*.py")]):
        with contextlib.suppress(OSError):
            digest.update(f"\0{source.relative_to(package)}\0".encode() + source.read_bytes())
    return digest.digest()


def _limit() -> int:
    text = os.environ.get("TENSMITH_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) * 2**20 < math.inf:
            return int(float(text) * 2**20)
    raise _native.Error(
        f"TENSMITH_CACHE_MB must be a number of megabytes, or 0 for no cache, not {text!r}"
    )


def _folder(*, create: bool) -> Path:
    """An OSError unless the folder is this user's, since entries hold native code."""
    root = os.path.expanduser(os.environ.get("TENSMITH_CACHE_DIR", ""))
    if not root:
        base = os.environ.get("XDG_CACHE_HOME", "")
        base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
        if not os.path.isabs(base):
            raise FileNotFoundError("the user has no home folder")
        root = os.path.join(base, "tensmith")
    entries = Path(root, "entries")
    # Root may own the outer one, as it does /tmp or a mounted volume.
    for folder, owners in ((Path(root), (os.geteuid(), 0)), (entries, (os.geteuid(),))):
        if create:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid not in owners:
            raise PermissionError(f"{folder} belongs to another user")
    if create:
        (entries / _PARTIAL).mkdir(0o700, exist_ok=True)
    return entries


def _open_private(path: str, flags: int) -> int:
    """Opens only a regular file that no other user can have written. A pipe does not block it."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        os.close(descriptor)
        raise PermissionError(f"{path} is not a private file")
    return descriptor


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _name(key: str) -> str:
    return f"{_digest(key).hex()}.tensmith"


def _header(key: str, data: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, _digest(key), len(data), zlib.crc32(data))


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _mark_used(descriptor: int) -> None:
    # The file system's own clock ticks too slowly to order entries.
    os.utime(descriptor, ns=(time.time_ns(),) * 2)


def _own_files(folder: Path) -> Iterator[tuple[int, int, str]]:
    """The last use, the size and the path of each file that the cache made."""
    with os.scandir(folder) as listing:
        for file in listing:
            if _OWN_NAME.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    status = file.stat(follow_symlinks=False)
                    yield status.st_mtime_ns, _on_disk(status.st_size), file.path


def _remove_abandoned(folder: Path) -> None:
    for used, _, path in _own_files(folder):
        if time.time() - used / 1e9 > _ABANDONED_SECONDS:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _charge(ledger: Path, size: int, *, is_count: bool = False) -> float:
    """Adds a line to the ledger. Gives at least the cache's size, or infinity if it is unknown.

    A line with "=" is a count of the folder, and the others are later writes.
    """
    try:
        with open(ledger, "a+b", buffering=0, opener=_open_private) as file:
            file.write(b"%s%d\n" % (b"=" if is_count else b"+", size))
            file.seek(0)
            text = file.read()
    except OSError:
        return math.inf
    if b"=" not in text or text.count(b"\n") > _LEDGER_LINES:
        return math.inf
    if not re.fullmatch(rb"([=+]\d{1,20}\n)*", text):
        return math.inf
    return sum(int(line[1:]) for line in text.splitlines())


def _evict(folder: Path, limit: int) -> None:
    # The ledger goes first. A concurrent write is then in the listing, the new ledger, or both.
    with contextlib.suppress(OSError):
        (folder / _LEDGER).unlink()
    files = sorted(_own_files(folder))
    total = sum(size for _, size, _ in files)
    if total > limit:
        for _, size, path in files[:-1]:
            if total <= limit * _KEPT_SHARE:
                break
            Path(path).unlink(missing_ok=True)
            total -= size
    _charge(folder / _LEDGER, total, is_count=True)
