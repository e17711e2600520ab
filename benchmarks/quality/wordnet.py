"""WordNet's words and links, read from its `data.*` files. Only benchmarks use it."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

_PARTS_OF_SPEECH = {"noun": "n", "verb": "v", "adj": "a", "adv": "r"}
type Synset = tuple[str, str]  # part of speech, offset


class WordNet:
    """Words are matched by `stem`, since WordNet lists only their base forms."""

    def __init__(self, directory: Path, stem: Callable[[str], str]) -> None:
        self._stem = stem
        self.lemmas: set[str] = set()
        self._synsets: dict[str, set[Synset]] = defaultdict(set)
        self._links: dict[Synset, set[Synset]] = {}
        for name, part_of_speech in _PARTS_OF_SPEECH.items():
            for line in (directory / f"data.{name}").read_text(encoding="utf-8").splitlines():
                if not line.startswith(" "):
                    self._add_synset(part_of_speech, line.partition("|")[0].split())

    def _add_synset(self, part_of_speech: str, fields: list[str]) -> None:
        """Index the `fields` of one data line, whose format is given in the manual page wndb(5)."""
        synset, pointer_index = (part_of_speech, fields[0]), 4 + 2 * int(fields[3], 16)
        for entry in fields[4:pointer_index:2]:
            lemma = entry.partition("(")[0].lower().replace("_", " ")
            self.lemmas.add(lemma)
            self._synsets[self.stem_phrase(lemma)].add(synset)
        starts = range(pointer_index + 1, pointer_index + 1 + 4 * int(fields[pointer_index]), 4)
        self._links[synset] = {(fields[start + 2].replace("s", "a"), fields[start + 1]) for start in starts}

    def stem_phrase(self, word: str) -> str:
        return " ".join(map(self._stem, word.split()))

    def get_synsets(self, word: str) -> set[Synset]:
        return self._synsets.get(self.stem_phrase(word), set())

    def find_nearby_synsets(self, word: str, max_links: int = 2) -> set[Synset]:
        """Return the synsets at most `max_links` links from a synset of `word`."""
        synsets = set(self.get_synsets(word))
        for _ in range(max_links):
            synsets = synsets.union(*(self._links[synset] for synset in synsets))
        return synsets
