"""Built-in optimisers, each built from (options, model). The registry imports every module here."""
