"""gensim's side of topic_speed.py, run by gensim's own Python: lda_job.py WORDS TOPICS PASSES.

WORDS has a text on each line. It prints the seconds of training alone, which leaves out reading and counting.
"""

import sys
import time
from pathlib import Path

from gensim.corpora import Dictionary
from gensim.models import LdaModel

if __name__ == "__main__":
    path, topics, passes = sys.argv[1:]
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    dictionary = Dictionary(map(str.split, lines))
    dictionary.filter_extremes()
    corpus = [dictionary.doc2bow(line.split()) for line in lines]
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    LdaModel(corpus, int(topics), dictionary, passes=int(passes), eval_every=None, random_state=0)
    print(time.perf_counter() - wall_start, time.process_time() - cpu_start)
