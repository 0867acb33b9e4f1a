"""The models behind the trainable components. Only `network` and `fitting` import torch."""
