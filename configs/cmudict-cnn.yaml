# Spelling to pronunciation with gated convolutions. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/cmudict/train.src
  train_tgt: data/cmudict/train.tgt
  valid_src: data/cmudict/valid.src
  valid_tgt: data/cmudict/valid.tgt
  save_data: data/cmudict/prepared

train:
  data: data/cmudict/prepared
  save_model: runs/cmudict/cnn
  seed: 1

  encoder_type: cnn
  decoder_type: cnn
  enc_layers: 4
  dec_layers: 2
  hidden_size: 128
  word_vec_size: 128
  position_encoding: true
  param_init: 0
  dropout: 0

  batch_type: tokens
  batch_size: 1024
  valid_batch_size: 256
  learning_rate: 0.006
  weight_decay: 0.05
  optim: muon
  adam_beta2: 0.98
  normalization: tokens
  decay_method: linear
  warmup_steps: 100
  train_steps: 2400
  valid_steps: 600

translate:
  model: runs/cmudict/cnn_step_2400.pt
  src: data/cmudict/test.src
  tgt: data/cmudict/test.tgt
  output: runs/cmudict/cnn.test.txt
  batch_size: 128
  max_length: 40
  report_wer: true
