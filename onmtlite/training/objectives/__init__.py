"""Built-in training objectives. The registry imports every module in this folder."""
