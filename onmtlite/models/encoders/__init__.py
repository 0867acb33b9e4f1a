"""Built-in encoders. The registry imports every module in this folder."""
