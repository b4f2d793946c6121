"""Generations of shards. A shard is a Zarr group named by its content, and a record of it."""

from __future__ import annotations  # or inspect.signature needs what is imported lazily

import json
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sbridge.errors import RunError
from sbridge.storage import records
from sbridge.storage.records import DamagedRecord, Record
from sbridge.storage.store import Store

if TYPE_CHECKING:
    import numpy as np

    Reads = list[Future[dict[str, np.ndarray]]]

# Records outlive payloads and lie apart from them, so that pruning lists only what is alive.
RECORDS, COUPLINGS, DATA, MANIFESTS = "shards", "couplings", "data", "manifests"
DATA_PREFIXES = ("data-", "held-")
READERS = 16
GENERATIONS_AHEAD = 6


class DamagedShard(RunError):
    """A shard cannot be read as it was committed. Writing it again repairs it."""

    def __init__(self, generation: str, index: int, cause: str = "is damaged") -> None:
        super().__init__(generation, index, cause)
        self.generation, self.index, self.cause = generation, index, cause

    def __str__(self) -> str:
        return f"Shard {self.index} of generation {self.generation} {self.cause}."


class Shards:
    """The shards of one run. Any number of threads and processes may write and read them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="shards")
        self._ahead: dict[tuple[str, range], Reads] = {}
        self._lock = threading.Lock()

    def write(
        self,
        generation: str,
        index: int,
        arrays: Mapping[str, np.ndarray],
        facts: Mapping[str, Any],
    ) -> Record:
        """Commit a shard and return its record; the first writer's record stands.

        Writing a damaged shard again restores it. A GPU may then give other pairs, which are as
        good a sample, so they take its place. The copy of the input must come out the same.
        """
        from sbridge.storage import zarr_layout

        described = {name: zarr_layout.describe(arrays[name]) for name in sorted(arrays)}
        chunks = {
            zarr_layout.chunk_key(name, description): zarr_layout.encode_chunk(arrays[name])
            for name, description in described.items()
        }
        digest = records.digest(json.dumps(described).encode(), *chunks.values())
        path = f"{_payloads(generation)}/{index:06d}-{digest[:12]}.zarr"
        files = chunks | zarr_layout.metadata_files(described)
        self._store.put({f"{path}/{key}": content for key, content in files.items()})

        key = _record_key(generation, index)
        record = {
            **facts,
            "generation": generation,
            "index": index,
            "rows": len(next(iter(arrays.values()))),
            "bytes": sum(map(len, files.values())),
            "path": path,
            "digest": digest,
            "arrays": described,
        }
        try:
            standing, _ = records.commit(self._store, key, record)
        except DamagedRecord:
            self._store.delete(key)
            standing, _ = records.commit(self._store, key, record)
        if standing["digest"] != digest:
            try:
                self.read(generation, index)
            except DamagedShard as damage:
                if generation.startswith(DATA_PREFIXES):
                    raise RunError(
                        f"{damage} Copying the input again gave other values. Resume with the "
                        "software that began the run, or accept them by deleting "
                        f"{self._store.location}/{key}."
                    ) from None
                self._store.delete(key)
                return records.commit(self._store, key, record)[0]
            self._store.delete(path)
        return standing

    def read(self, generation: str, index: int) -> dict[str, np.ndarray]:
        """The arrays of a shard, checked against the committed digest."""
        from sbridge.storage import zarr_layout

        try:
            record = records.read(self._store, _record_key(generation, index))
        except DamagedRecord:
            raise DamagedShard(generation, index, "has a damaged record") from None
        if record is None:
            raise DamagedShard(generation, index, f"has no record in {self._store.location}")
        described, path = record["arrays"], record["path"]
        found = self._store.get_many(
            f"{path}/{zarr_layout.chunk_key(*entry)}" for entry in described.items()
        )
        chunks = [chunk for chunk in found if chunk is not None]
        if records.digest(json.dumps(described).encode(), *chunks) != record["digest"]:
            fault = "is missing from" if len(chunks) < len(found) else "is damaged in"
            raise DamagedShard(generation, index, f"{fault} {self._store.location}/{path}")
        return {
            name: zarr_layout.decode_chunk(chunk, description)
            for (name, description), chunk in zip(described.items(), chunks, strict=True)
        }

    def prefetch(self, generation: str, indices: range) -> None:
        """Start reading shards that `read_all` will soon be asked for."""
        with self._lock:
            self._ahead[generation, indices] = self._start_reading(generation, indices)
            for unclaimed in list(self._ahead)[:-GENERATIONS_AHEAD]:
                del self._ahead[unclaimed]

    def read_all(self, generation: str, indices: range) -> list[dict[str, np.ndarray]]:
        """Several shards, read side by side unless they were prefetched."""
        with self._lock:
            reads = self._ahead.pop((generation, indices), None)
        if reads is None or any(read.exception() for read in reads):  # it may since be repaired
            reads = self._start_reading(generation, indices)
        return [read.result() for read in reads]

    def _start_reading(self, generation: str, indices: range) -> Reads:
        return [self._readers.submit(self.read, generation, index) for index in indices]

    def committed(self, generation: str) -> dict[int, Record]:
        """The records of a generation by index. A damaged record counts as absent."""
        keys = [f"{RECORDS}/{generation}/{n}" for n in self._store.names(f"{RECORDS}/{generation}")]
        found = {}
        for key, content in zip(keys, self._store.get_many(keys), strict=True):
            with suppress(DamagedRecord):
                record = records.decode(content or b"", key)
                found[record["index"]] = record
        return dict(sorted(found.items()))

    def seal(self, generation: str, committed: Mapping[int, Record] | None = None) -> None:
        """Write a complete generation's Parquet manifest, one row a shard.

        A caller that holds every record passes them in, to save reading them.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        shards = self.committed(generation) if committed is None else committed
        rows = [
            {column: value for column, value in shards[index].items() if column != "arrays"}
            for index in sorted(shards)
        ]
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows), sink)
        self._store.put({f"{MANIFESTS}/{generation}.parquet": sink.getvalue().to_pybytes()})

    def generations(self) -> list[str]:
        """Every generation that has a record, pruned or not."""
        return self._store.names(RECORDS)

    def cached(self) -> list[str]:
        """The generations of couplings whose payloads have not been pruned."""
        return self._store.names(COUPLINGS)

    def discard(self, generations: Collection[str]) -> None:
        """Delete the payloads of generations of couplings, orphans among them."""
        for generation in generations:
            self._store.delete(f"{COUPLINGS}/{generation}")


def _payloads(generation: str) -> str:
    if "/" in generation:
        raise ValueError(f"A generation's name cannot hold a slash: {generation!r}")
    return f"{DATA if generation.startswith(DATA_PREFIXES) else COUPLINGS}/{generation}"


def _record_key(generation: str, index: int) -> str:
    return f"{RECORDS}/{generation}/{index:06d}.json"
