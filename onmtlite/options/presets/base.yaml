# For a GPU, and millions of pairs.
preprocess:
  subword: bpe
  subword_vocab_size: 32000
  share_vocab: true
  src_seq_length: 256
  tgt_seq_length: 256

train:
  encoder_type: transformer
  decoder_type: transformer
  enc_layers: 6
  dec_layers: 6
  enc_hid_size: 512
  dec_hid_size: 512
  transformer_ff: 2048
  heads: 8
  max_relative_positions: -1
  scale_embeddings: true
  share_embeddings: true
  share_decoder_embeddings: true
  param_init: 0
  dropout: 0.1
  attention_dropout: 0
  label_smoothing: 0.1

  model_dtype: auto
  batch_type: tokens
  batch_size: 16384
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.002
  weight_decay: 0.05
  max_grad_norm: 1
  decay_method: wsd
  warmup_steps: 1000
  train_steps: 50000
  valid_steps: 5000
  valid_batch_size: 128
  save_checkpoint_steps: 5000
  keep_checkpoint: 5
