# The model and its optimizer come from the preset that `auto.py` chooses. These values go on top.
preprocess:
  subword: bpe
  subword_vocab_size: 4000
  subword_byte_fallback: true
  share_vocab: true
  src_seq_length: 200
  tgt_seq_length: 200
  valid_size: 500
  valid_max_share: 0.1

train:
  valid_size: 500  # for a `data:` block
  valid_max_share: 0.1
  valid_count: 10
  valid_time_share: 0.05
  early_stopping_criteria: [ppl]
  end_on_best: true
