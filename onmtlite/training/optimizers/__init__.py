"""Built-in optimizers, built from (options, model, groups). The registry imports every module here."""
