"""From text files to batches: tokenisers, vocabularies, shards and the order of examples."""
