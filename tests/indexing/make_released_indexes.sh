#!/usr/bin/env bash
# How format1/ and format2/ were made: run in a checkout of 5663d57 or 0c16b74, with that commit's sdrindex installed.
set -euo pipefail
out=$(mktemp -d)
head -n 30 sample_corpus/base.json > "$out/base"
head -n 4 sample_corpus/update.json > "$out/update"
printf 'the apple\nbig cats\n' > "$out/phrases.txt"
for method in profile counts; do
    export SDRINDEX_DB=$out/$method.db
    sdrindex ingest - < "$out/base"
    sdrindex fit --method "$method" --phrases "$out/phrases.txt"
    python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])' "$SDRINDEX_DB" "
        CREATE TABLE arrivals (article_id INTEGER, title TEXT);
        CREATE TRIGGER note_arrival AFTER INSERT ON articles BEGIN INSERT INTO arrivals VALUES (new.id, new.title); END;
        CREATE INDEX by_count ON words (count);
        CREATE VIEW apples AS SELECT title, count FROM word_postings WHERE word = 'apple'"
    sdrindex ingest - --collection news < "$out/update"  # not rebuilt, so its words are stale
done
sdrindex export "$out/slim.db" --db "$out/profile.db"
xz "$out"/*.db
echo "$out"
