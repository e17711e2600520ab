"""Side by side with word2vec and fastText."""
