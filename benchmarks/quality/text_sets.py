"""Derive more sets for `text_classes` and `text_search` from other data, by rules that read no system's output.

    python -m benchmarks text_sets JUDGED --wordnet DIR --addresses FILE --output DIR

JUDGED has topics/{ag_news,bbc,stackoverflow}.jsonl, senses.jsonl and sentence-pairs.tsv. FILE has the State of the
Union addresses as JSON lines compressed by xz. The sets are written to topics/ and retrieval/ in the output directory.

    titles_fine  StackOverflow titles, by tag and by whether they open with "how", another question word or neither
    hypernyms    WordNet's definitions of nouns, by hypernym, for the 77 with the most hyponyms
    lexnames     WordNet's definitions, by lexicographer file
    senses       sentences, by an ambiguous word and its sense
    presidents   sentences of the addresses, by speaker
    headlines    a BBC headline finds its story
    leads        an AG News headline finds its lead
    paraphrases  an STS sentence finds those rated 4 or more with it
"""

import argparse
import csv
import json
import lzma
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.tools.judged import read_json_lines

MAX_CLASS_SIZE = 600  # 500 examples, and 100 texts to classify
QUERY_COUNT = 300
_QUESTION_OPENING = re.compile(r"(what|why|which|where|when|is|are|can|does|do|should)\b", re.IGNORECASE)

type Pairs = Iterable[tuple[str, str]]


def write_json_lines(path: Path, records: Iterable[dict[str, object]]) -> None:
    """Write each of `records` as one line of the file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def write_class_set(path: Path, pairs: Pairs, max_classes: int) -> None:
    """Write a sample of the distinct texts of the `max_classes` largest classes of the (label, text) `pairs`."""
    texts_by_label, rng = defaultdict(list), random.Random(0)
    for text, label in {text: label for label, text in pairs}.items():
        texts_by_label[label].append(text)
    largest = sorted(texts_by_label.items(), key=lambda item: -len(item[1]))[:max_classes]
    rows = [(label, text) for label, texts in largest for text in rng.sample(texts, min(len(texts), MAX_CLASS_SIZE))]
    rng.shuffle(rows)
    write_json_lines(path, ({"id": id_, "label": label, "text": text} for id_, (label, text) in enumerate(rows)))


def write_retrieval_set(directory: Path, pairs: Pairs, distractors: Iterable[str] = ()) -> None:
    """Write the (query, relevant text) `pairs` in BEIR's layout, with a sample of the queries."""
    relevant_by_query, id_by_text = defaultdict(set), {}
    for query, text in pairs:
        relevant_by_query[query].add(id_by_text.setdefault(text, len(id_by_text)))
    for text in distractors:
        if text not in relevant_by_query:
            id_by_text.setdefault(text, len(id_by_text))
    queries = random.Random(0).sample(sorted(relevant_by_query), min(QUERY_COUNT, len(relevant_by_query)))
    write_json_lines(directory / "corpus.jsonl", ({"_id": str(id_), "text": text} for text, id_ in id_by_text.items()))
    write_json_lines(
        directory / "queries.jsonl", ({"_id": str(id_), "text": query} for id_, query in enumerate(queries))
    )
    lines = [f"{id_}\t{text_id}\t1\n" for id_, query in enumerate(queries) for text_id in relevant_by_query[query]]
    (directory / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines), encoding="utf-8")


def read_definitions(directory: Path, part_of_speech: str) -> Iterator[tuple[list[str], str]]:
    """Yield the fields, as in wndb(5), and the definition without its examples, of each synset."""
    for line in (directory / f"data.{part_of_speech}").read_text(encoding="utf-8").splitlines():
        if not line.startswith(" "):
            fields, _, gloss = line.partition("|")
            yield fields.split(), gloss.partition('; "')[0].strip()


def label_title(record: dict[str, str]) -> tuple[str, str]:
    """Return the tag and grammatical form of a title as its label, and its text."""
    text = record["text"]
    form = "how" if text.lower().startswith("how") else "question" if _QUESTION_OPENING.match(text) else "other"
    return f"{record['label']} {form}", text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("judged", type=Path)
    for option in ("--wordnet", "--addresses", "--output"):
        parser.add_argument(option, type=Path, required=True)
    arguments = parser.parse_args()
    judged, topics, retrieval = arguments.judged, arguments.output / "topics", arguments.output / "retrieval"

    titles = read_json_lines(judged / "topics/stackoverflow.jsonl")
    write_class_set(topics / "titles_fine.jsonl", map(label_title, titles), 60)
    nouns, verbs = (list(read_definitions(arguments.wordnet, name)) for name in ("noun", "verb"))
    hypernyms = [(fields[fields.index("@") + 1], text) for fields, text in nouns if "@" in fields]
    write_class_set(topics / "hypernyms.jsonl", hypernyms, 77)
    write_class_set(topics / "lexnames.jsonl", [(fields[1], text) for fields, text in nouns + verbs], 20)
    senses = [(record["sense"], record["text"]) for record in read_json_lines(judged / "senses.jsonl")]
    write_class_set(topics / "senses.jsonl", senses, 100)
    with lzma.open(arguments.addresses, "rt", encoding="utf-8") as lines:
        sentences = [
            (address["president"], sentence)
            for address in map(json.loads, lines)
            for sentence in re.split(r"(?<=[.?!])\s+", address["text"])
            if 8 <= len(sentence.split()) <= 30
        ]
    write_class_set(topics / "presidents.jsonl", sentences, 10)

    for name, source, separator in (("headlines", "bbc", "\n\n"), ("leads", "ag_news", ". ")):
        parts = [record["text"].partition(separator) for record in read_json_lines(judged / f"topics/{source}.jsonl")]
        write_retrieval_set(retrieval / name, [(head, body) for head, _, body in parts if body])
    with (judged / "sentence-pairs.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    paraphrases = [(row["a"], row["b"]) for row in rows if float(row["score"]) >= 4]
    write_retrieval_set(retrieval / "paraphrases", paraphrases, [row["b"] for row in rows])


if __name__ == "__main__":
    main()
