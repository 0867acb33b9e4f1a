"""From Rasa's config.yml to components."""
