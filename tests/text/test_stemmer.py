"""The English stemmer against nltk's, which made the stems in released indexes."""

import random
import re
import subprocess
import sys

from nltk.stem.snowball import EnglishStemmer

from sdrindex.text.stemmer import stem_english

PREFIXES = "gener commun arsen y ay sky news inning proceed dying earl univers inter add ' Z- É"
SUFFIXES = """s 's 's' ' ’s sses ied ies us ss eed eedly ed edly ing ingly at bl iz tt y ly li e l ll al iv abil ity
ization ational fulness ousness iveness tional biliti lessli entli ation alism aliti ousli iviti fulli enci anci abli
izer ator alli bli logi ogi alize icate iciti ative ical ness ful ement ance ence able ible ment ant ent ism ate iti ous
ive ize sion tion ion er ic"""


def test_english_stems_equal_nltk_stems(sample_records):
    words = sorted({word for record in sample_records for word in re.findall(r"[\w']+", record["text"])})
    rng = random.Random(0)
    for _ in range(20_000):
        prefix = rng.choice([rng.choice(PREFIXES.split()), rng.choice(words)[: rng.randint(1, 7)], ""])
        middle = rng.choices("aeiouyybdlstnrwxé", k=rng.randint(0, 3))
        words.append("".join([prefix, *middle, *rng.choices(SUFFIXES.split(), k=rng.randint(0, 3))]))
    nltk_stem = EnglishStemmer().stem
    assert [word for word in words if stem_english(word) != nltk_stem(word)] == []


def test_english_is_stemmed_without_importing_nltk():
    script = """
import sys
from sdrindex.text.stemmer import get_stemmer
print(get_stemmer("english")("otters"), "nltk" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["otter", "False"]
