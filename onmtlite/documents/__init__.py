"""Text as people have it: file formats, sentences, placeholders and glossaries. Nothing here runs a model."""
