# For minutes on a CPU, and up to about 100,000 pairs.
preprocess:
  subword: bpe
  subword_vocab_size: 4000
  share_vocab: true
  src_seq_length: 200
  tgt_seq_length: 200

train:
  encoder_type: transformer
  decoder_type: transformer
  enc_layers: 3
  dec_layers: 2
  enc_hid_size: 128
  dec_hid_size: 128
  transformer_ff: 512
  heads: 4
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
  batch_size: 2048
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.014
  weight_decay: 0.05
  max_grad_norm: 1
  decay_method: wsd
  warmup_steps: 100
  train_steps: 3000
  valid_steps: 1000
  valid_batch_size: 128
  save_checkpoint_steps: 1000
  keep_checkpoint: 5
