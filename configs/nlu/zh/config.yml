# A help desk for trains and weather. With nothing under `pipeline`, the components are chosen for Chinese.
recipe: default.v1
language: zh

pipeline:
