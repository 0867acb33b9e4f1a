"""`onmtlite preprocess`."""

from onmtlite.api import preprocessing

OPTIONS, run = preprocessing.OPTIONS, preprocessing.run
