"""The HTTP server. Only `options` and `model_config` work without the `serve` extra."""
