"""The table `map_history`, whose first row is the index's present map. No map is provisional.

The table `_profile_hashes` replaces the lists of words by cluster, and `_context_sums` starts empty.
"""

from itertools import groupby

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def _replace_cluster_postings() -> None:
    """Drop the lists of words by cluster, and store each profile's SimHash as `store/profile_hashes.py` does."""
    op.drop_table("_bit_words")
    op.drop_table("_bit_edits")
    op.drop_index("_ix_profiles_counts")
    blob_columns = (sa.Column(name, sa.LargeBinary, nullable=False) for name in ("word_ids", "counts", "hashes"))
    op.create_table("_profile_hashes", sa.Column("block_id", sa.Integer, primary_key=True), *blob_columns)
    bind, signs, bits = op.get_bind(), np.array([1, -1], np.float32), np.arange(512)
    hadamard = signs[np.bitwise_count(bits[:, None] & bits) % 2]
    rows = bind.exec_driver_sql("SELECT word_id, count, vector FROM _profiles ORDER BY word_id")
    for block_id, block in groupby(rows, lambda row: row[0] // 512):
        word_ids, counts, vectors = zip(*block, strict=True)
        profiles = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1)
        columns = np.arange(profiles.shape[1])
        rotated = (profiles * signs[np.bitwise_count(columns**3 * 0x9E3779B1) % 2]) @ hadamard[columns % 512]
        arrays = np.array(word_ids, "<i8"), np.array(counts, "<i8"), np.packbits(rotated > 0, axis=1)
        values = block_id, *(array.tobytes() for array in arrays)
        bind.exec_driver_sql("INSERT INTO _profile_hashes VALUES (?, ?, ?, ?)", values)


def upgrade() -> None:
    _replace_cluster_postings()
    op.create_table(
        "_context_sums",
        sa.Column("word_id", sa.Integer, primary_key=True),
        sa.Column("blob_count", sa.Integer, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "map_history",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("parent_id", sa.Text),
        sa.Column("cluster_count", sa.Integer, nullable=False),
        sa.Column("fitted_at", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO map_history SELECT id, NULL, (SELECT count(*) FROM clusters), fitted_at FROM map")
    op.execute("UPDATE map SET provisional = 0 WHERE provisional")
    # These find the articles of records without an id, by their text and by their file.
    has_hash_key = sa.text("length(key) >= 32 AND key != source")
    op.create_index("_ix_articles_digest", "articles", ["digest"], sqlite_where=has_hash_key)
    op.create_index("_ix_articles_source", "articles", ["source", "collection"], sqlite_where=has_hash_key)
