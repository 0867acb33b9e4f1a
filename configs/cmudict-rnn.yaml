# Spelling to pronunciation with a bidirectional LSTM. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/cmudict/train.src
  train_tgt: data/cmudict/train.tgt
  valid_src: data/cmudict/valid.src
  valid_tgt: data/cmudict/valid.tgt
  save_data: data/cmudict/prepared

train:
  data: data/cmudict/prepared
  save_model: runs/cmudict/rnn
  seed: 1

  encoder_type: brnn
  decoder_type: rnn
  layers: 1
  hidden_size: 256
  word_vec_size: 64
  input_feed: 0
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
  train_steps: 2000
  valid_steps: 500

translate:
  model: runs/cmudict/rnn_step_2000.pt
  src: data/cmudict/test.src
  tgt: data/cmudict/test.tgt
  output: runs/cmudict/rnn.test.txt
  batch_size: 128
  max_length: 40
  report_wer: true
