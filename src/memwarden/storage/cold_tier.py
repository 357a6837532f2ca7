"""The cold tier: a file or an object for each archived entry, holding its two encrypted bodies."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

import msgspec

from memwarden.storage.files import file_errors, make_folder, remove_file, replace_file
from memwarden.storage.object_store import PARALLEL_REQUESTS, Place, S3Path, place_in


class ColdTier:
    def __init__(self, folder: Place) -> None:
        self.folder = folder

    @classmethod
    def of(cls, store_folder: Path, store_id: str) -> ColdTier:
        named = place_in("MEMWARDEN_ARCHIVE_DIR", store_id)
        return cls(named / store_id if named else store_folder / "archive")

    def of_tenant(self, tenant: str) -> ColdTier:
        """One tenant's part. Tenants are kept apart because replicas choose ids, so two tenants may share one."""
        return ColdTier(self.folder / sha256(tenant.encode()).hexdigest()[:32]) if tenant else self

    def in_use(self) -> bool:
        return isinstance(self.folder, S3Path) or self.folder.exists()

    def _place(self, entry_id: str) -> Place:
        name = str(uuid.UUID(entry_id))
        return self.folder / name[-2:] / name

    def put(self, bodies: Mapping[str, tuple[bytes, bytes]]) -> None:
        """Store the encrypted index record and content of each entry, given by its id."""

        def put_one(entry_id: str) -> None:
            place, (material, content) = self._place(entry_id), bodies[entry_id]
            packed = msgspec.msgpack.encode({"material": material, "content": content})
            if isinstance(place, S3Path):
                place.upload(packed)
            else:
                make_folder(place.parent)
                replace_file(place, packed)

        with file_errors("write to the archive"):
            if isinstance(self.folder, S3Path):
                from concurrent.futures import ThreadPoolExecutor

                with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
                    list(pool.map(put_one, bodies))
            else:
                list(map(put_one, bodies))

    def get(self, entry_id: str) -> dict[str, bytes]:
        """Empty if there is no readable file; the caller knows what that means, and says so."""
        with file_errors("read the archive"):
            try:
                return msgspec.msgpack.decode(self._place(entry_id).read_bytes(), type=dict[str, bytes])
            except (FileNotFoundError, ValueError, msgspec.MsgspecError):
                return {}

    def remove(self, ids: Sequence[str], *, overwrite: bool) -> None:
        places = list(map(self._place, ids))
        with file_errors("remove a file of the archive"):
            if isinstance(self.folder, S3Path):
                self.folder.remove([location for location in places if isinstance(location, S3Path)])
            for path in (location for location in places if isinstance(location, Path)):
                remove_file(path, overwrite=overwrite)

    def ids(self) -> Iterator[str]:
        if isinstance(self.folder, S3Path):
            depth = self.folder.key.count("/") + 2  # deeper ones are a tenant's
            return (stored.name for stored in self.folder.objects() if stored.key.count("/") == depth)
        return (path.name for path in self.folder.glob("??/????????-????-????-????-????????????"))
