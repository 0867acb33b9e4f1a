# The small recipe with M2M100's architecture, so that it exports to transformers.
preprocess:
  subword: bpe
  subword_vocab_size: 8000
  subword_byte_fallback: true
  share_vocab: true
  src_seq_length: 200
  tgt_seq_length: 200

train:
  encoder_type: transformer
  decoder_type: transformer
  enc_layers: 4
  dec_layers: 3
  enc_hid_size: 256
  dec_hid_size: 256
  transformer_ff: 1024
  heads: 4
  position_encoding: true
  position_encoding_type: SinusoidalConcat
  position_shift: 2
  norm_eps: 1.0e-5
  add_qkvbias: true
  add_ffnbias: true
  generator_bias: false
  share_embeddings: true
  share_decoder_embeddings: true
  param_init: 0
  dropout: 0.1
  attention_dropout: 0
  label_smoothing: 0.1

  model_dtype: auto
  batch_type: tokens
  batch_size: 4096
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.004
  weight_decay: 0.05
  max_grad_norm: 1
  decay_method: wsd
  warmup_steps: 200
  train_steps: 10000
  valid_steps: 2000
  valid_batch_size: 128
  save_checkpoint_steps: 2000
  keep_checkpoint: 5
