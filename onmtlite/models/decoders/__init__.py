"""Built-in decoders. The registry imports every module in this folder."""
