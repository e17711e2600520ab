"""Paragraphs to token ids: tokenisation rules, languages, stems, stop lists and phrases."""
