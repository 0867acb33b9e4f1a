"""Built-in generators. The registry imports every module in this folder."""
