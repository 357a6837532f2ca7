"""Small files that must survive a crash: each is either whole or absent."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memwarden.model import limits
from memwarden.model.errors import Unavailable


@contextmanager
def file_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise Unavailable(f"Could not {doing}: {error.strerror or type(error).__name__}{where}.") from error


def on_windows() -> bool:
    return os.name == "nt"


def is_there(path: Path) -> bool:
    """For a place that was remembered on another machine, and that this user may not be allowed to look into."""
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises then


def hand_over(path: Path, like: Path | None = None) -> None:
    """Give what root has made to the owner of `like`, or of its folder, so that the store's own user can use it."""
    if not on_windows() and os.geteuid() == 0:
        owner = (like if like and like.exists() else path.parent).stat()
        if owner.st_uid not in (0, path.lstat().st_uid):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


@contextmanager
def locked(
    folder: Path, name: str = "lock", seconds: float = limits.LOCK_WAIT_SECONDS, like: Path | None = None
) -> Iterator[None]:
    """Keep other processes from changing the folder's set-up meanwhile."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / name, timeout=seconds, mode=0o600)
    with file_errors("take a lock"):
        try:
            lock.acquire()
        except Timeout:
            raise Unavailable(f"Another process holds {folder / name}. Try again when it has finished.") from None
    try:
        with file_errors("take a lock"):
            hand_over(folder / name, like)
        yield
    finally:
        with file_errors("release a lock"):
            lock.release()


def sync(descriptor: int) -> None:
    """Flush a file to the disk. On macOS, fsync alone leaves the bytes in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import errno
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # a network disk has only fsync
                raise


def sync_folder(folder: Path) -> None:
    if not on_windows():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path, mode: int = 0o700, like: Path | None = None) -> None:
    if not folder.is_dir():
        make_folder(folder.parent, 0o777, like)
        folder.mkdir(mode, exist_ok=True)
        hand_over(folder, like)
        sync_folder(folder.parent)


@contextmanager
def _staged(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    staged = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            sync(file.fileno())
        staged.chmod(mode)
        hand_over(staged, like=path)
        yield staged
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)


def replace_file(path: Path, content: bytes) -> None:
    with _staged(path, content, 0o600) as staged:
        staged.replace(path)


def remove_file(path: Path, *, overwrite: bool) -> None:
    """Overwriting reaches the old blocks only where the file system writes in place."""
    if overwrite and path.exists():
        with path.open("r+b") as file:
            for _ in range(0, path.stat().st_size, limits.MIB):
                file.write(bytes(min(limits.MIB, path.stat().st_size - file.tell())))
            file.flush()
            sync(file.fileno())
    if on_windows() and path.exists():  # which does not delete a read-only file
        path.chmod(0o600)
    path.unlink(missing_ok=True)


def remove_staged(path: Path, *, overwrite: bool) -> None:
    """Remove what a crash left of an earlier replacement. It may hold an old key."""
    for leftover in path.parent.glob(f".{path.name}.*"):
        remove_file(leftover, overwrite=overwrite and leftover.stat().st_nlink == 1)


@contextmanager
def replacing(path: Path, *, overwrite: bool) -> Iterator[None]:
    """Around the replacement of a file of keys: its old bytes are removed, and if asked overwritten."""
    old = path.with_name(f".{path.name}.old")
    remove_file(old, overwrite=old.exists() and old.stat().st_nlink == 1)
    if overwrite and path.exists():
        os.link(path, old)
    yield
    remove_file(old, overwrite=True)


def create_file(path: Path, content: bytes, mode: int = 0o600) -> bool:
    """Write the file unless it exists, and say whether it was written."""
    if os.path.lexists(path):
        return False
    with _staged(path, content, mode) as staged:
        try:
            os.link(staged, path)  # unlike a rename, this fails if another process was first
        except FileExistsError:
            return False
    return True
