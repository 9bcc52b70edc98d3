"""A wrapper that adds byte-range reads to tifffile's Zarr store."""

from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore


class ByteRangeStore(WrapperStore[Store]):
    """Serves the byte ranges that Zarr requests of uncompressed chunks, which tifffile rejects."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if not isinstance(byte_range, RangeByteRequest):
            return await super().get(key, prototype, byte_range)
        chunk = await super().get(key, prototype)
        return None if chunk is None else chunk[byte_range.start : byte_range.end]
