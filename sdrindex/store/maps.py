"""The tables of the fitted map: `map`, `map_history`, its arrays in `_map_parts`, `clusters`, and `assignments`."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import allocate_aligned
from sdrindex.errors import StorageError, format_call
from sdrindex.store.bulk import insert_rows, select_columns, select_int_columns

_READ_BYTES = 1 << 16
_BY_DOCUMENT = "FROM json_each(?) j CROSS JOIN assignments ON doc_id = j.value"


class MapHeader(NamedTuple):
    """The one row of the table `map`."""

    id: str
    fitted_at: str


class AssignedDocuments(NamedTuple):
    """Documents and their clusters, as parallel arrays."""

    doc_ids: np.ndarray
    cluster_ids: np.ndarray


def get_map_header(connection: Connection) -> MapHeader | None:
    """Return the map's id and fit time, or None if no map is fitted."""
    row = connection.execute("SELECT id, fitted_at FROM map").fetchone()
    return MapHeader(*row) if row else None


def get_fit_times(connection: Connection) -> dict[str, str]:
    """Return {map id: when it was fitted} for the map and its ancestors."""
    return dict(connection.execute("SELECT id, fitted_at FROM map_history"))


def get_map_array_names(connection: Connection) -> list[str]:
    """Return the sorted names that `load_map_array` accepts."""
    return [name for (name,) in connection.execute("SELECT name FROM _map_parts ORDER BY name")]


def load_map_array(connection: Connection, name: str) -> np.ndarray:
    """Read the map's array `name`, or raise StorageError. Arrays are raw bytes, so loading one runs no code."""
    query = "SELECT rowid, dtype, shape FROM _map_parts WHERE name = ? AND typeof(data) = 'blob'"
    try:
        rowid, dtype, shape = connection.execute(query, (name,)).fetchone()
        with connection.blobopen("_map_parts", "data", rowid, readonly=True) as blob:
            # NumPy asks for huge pages, which a `bytes` of the whole array would not get.
            buffer = allocate_aligned((len(blob),), np.uint8)
            for start in range(0, len(blob), _READ_BYTES):
                buffer.data[start : start + _READ_BYTES] = blob.read(_READ_BYTES)
        buffer.flags.writeable = False
        return np.asarray(buffer.view(dtype).reshape(json.loads(shape)))
    except TypeError, ValueError:
        raise StorageError(f"the map's {name} array is missing or damaged: run {format_call('fit')}") from None


def get_cluster_labels(connection: Connection) -> list[str]:
    """Return the label of every cluster, indexed by cluster id."""
    return select_columns(connection, "label", "FROM clusters NOT INDEXED")[0]


def get_cluster_label(connection: Connection, cluster_id: int) -> str:
    """Return the label of `cluster_id`, which must exist."""
    return str(connection.execute("SELECT label FROM clusters WHERE id = ?", (cluster_id,)).fetchone()[0])


def insert_assignments(
    connection: Connection, doc_ids: np.ndarray, cluster_ids: np.ndarray, closeness: np.ndarray
) -> None:
    """Store the cluster of each of `doc_ids` and its cosine `closeness` to the centroid, skipping cluster id -1."""
    assigned = cluster_ids >= 0
    rounded = closeness[assigned].astype(np.float64).round(4)
    columns = doc_ids[assigned], cluster_ids[assigned], rounded
    insert_rows(connection, "assignments", "doc_id,cluster_id,closeness", *columns)


def get_assignments(connection: Connection, doc_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (cluster id, cosine to the centroid) arrays for `doc_ids`, with (-1, 0) for an unassigned document."""
    closeness = np.zeros(len(doc_ids))
    indices, stored_closeness = select_columns(connection, "j.key,closeness", _BY_DOCUMENT, doc_ids)
    closeness[indices] = stored_closeness
    return get_document_clusters(connection, doc_ids), closeness


def get_document_clusters(connection: Connection, doc_ids: np.ndarray) -> np.ndarray:
    """Return the int32 cluster id of each of `doc_ids`, or -1 where it is unassigned."""
    cluster_ids = np.full(len(doc_ids), -1, np.int32)
    indices, stored_ids = select_columns(connection, "j.key,cluster_id", _BY_DOCUMENT, doc_ids)
    cluster_ids[indices] = stored_ids
    return cluster_ids


def get_assigned_documents(connection: Connection, doc_ids: np.ndarray) -> AssignedDocuments:
    """Return those of `doc_ids` that have a cluster, with their cluster ids."""
    return AssignedDocuments(*select_int_columns(connection, "doc_id,cluster_id", _BY_DOCUMENT, doc_ids))


def get_cluster_document_ids(connection: Connection, cluster_id: int) -> np.ndarray:
    """Return the ids of the documents assigned to `cluster_id`."""
    clauses = "FROM assignments INDEXED BY ix_assignments_cluster_id WHERE cluster_id = ?"
    return select_int_columns(connection, "doc_id", clauses, cluster_id)[0]


def count_cluster_documents(connection: Connection, cluster_id: int) -> int:
    """Return the number of documents assigned to `cluster_id`."""
    return int(connection.execute("SELECT count(*) FROM assignments WHERE cluster_id = ?", (cluster_id,)).fetchone()[0])


def get_central_document_ids(
    connection: Connection, cluster_id: int, limit: int, word_ids: Sequence[int] = ()
) -> np.ndarray:
    """Return `limit` (-1: all) documents of `cluster_id`, by how many of `word_ids` they contain, then by closeness."""
    placeholders = ",".join("?" * len(word_ids))
    match_count = f"(SELECT count(*) FROM postings WHERE word_id IN ({placeholders}) AND doc_id = s.doc_id)"
    order = f"{match_count} DESC, closeness DESC" if placeholders else "closeness DESC"
    clauses = f"""FROM (SELECT doc_id FROM assignments s INDEXED BY ix_assignments_cluster_id
        WHERE cluster_id = ? ORDER BY {order} LIMIT ?)"""
    return select_int_columns(connection, "doc_id", clauses, cluster_id, *word_ids, limit)[0]


def get_mean_closeness(connection: Connection, after_doc_id: int = 0) -> tuple[int, float | None]:
    """Return (count, mean cosine to the centroid) of the assigned documents with an id above `after_doc_id`."""
    query = "SELECT count(*), avg(closeness) FROM assignments WHERE doc_id > ?"
    document_count, mean = connection.execute(query, (after_doc_id,)).fetchone()
    return document_count, mean
