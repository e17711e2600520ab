"""The order in which `changes` lists words."""


def test_frequent_words_rank_first_after_ingesting_short_posts(index):
    rare = next(word for word in reversed(index.words()) if word.isalpha())
    posts = [f"{rare} piano concert tonight {rank}" for rank in range(2)]
    posts += [f"water stocks fall 0, {'bank shares' if n % 2 else 'loan rates'} up, post {n}" for n in range(60)]
    index.add(posts, collection="posts", rebuild=True)
    changes = index.changes(10_000).words
    moved, added = ([change for change in changes if change.change == kind] for kind in ("moved", "added"))
    rank_by_word = {change.word: rank for rank, change in enumerate(moved)}
    assert min(change.count for change in moved[:3]) >= 30
    assert any(change.cosine > moved[rank_by_word[rare]].cosine for change in moved[: rank_by_word[rare]])
    assert added[0].word.isalpha() and added[0].count >= 60
