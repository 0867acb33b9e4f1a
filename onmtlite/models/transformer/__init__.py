"""The Transformer. Read `config`, then `stack`, `block` and `attention`.

Shapes, besides those of `batch`: H heads, each d wide.
"""
