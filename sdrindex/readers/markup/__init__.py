"""Text extraction from HTML, Markdown and wikitext. Each parser is imported on first use."""
