"""Intent and entity pipelines, trained from Rasa's config and data files."""
