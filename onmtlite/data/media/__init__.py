"""Sources that are lists of files. Each file is read when it is needed."""
