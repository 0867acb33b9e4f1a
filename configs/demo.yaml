# Spelling to pronunciation: the model of `onmtlite demo`, which writes the data.
preprocess:
  train_src: data/cmudict/train.src
  train_tgt: data/cmudict/train.tgt
  valid_src: data/cmudict/valid.src
  valid_tgt: data/cmudict/valid.tgt
  save_data: data/cmudict/prepared

train:
  data: data/cmudict/prepared
  save_model: runs/demo/model
  seed: 1

  encoder_type: transformer
  decoder_type: transformer
  layers: 2
  hidden_size: 96
  word_vec_size: 96
  transformer_ff: 256
  heads: 4
  position_encoding: true
  param_init: 0
  dropout: 0
  attention_dropout: 0

  batch_type: tokens
  batch_size: 1024
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.006
  decay_method: linear
  warmup_steps: 50
  train_steps: 900
  valid_steps: 300
  valid_batch_size: 256

translate:
  model: runs/demo/model_step_900.pt
  src: data/cmudict/demo.src
  tgt: data/cmudict/demo.tgt
  output: runs/demo/test.pred
  batch_size: 128
  report_bleu: true
  bleu_tokenize: none
