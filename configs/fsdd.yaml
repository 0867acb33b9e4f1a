# Speech to text: spoken digits, spelt letter by letter. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/fsdd/train.src
  train_tgt: data/fsdd/train.tgt
  valid_src: data/fsdd/valid.src
  valid_tgt: data/fsdd/valid.tgt
  save_data: data/fsdd/prepared
  data_type: audio
  src_dir: data/fsdd
  sample_rate: 8000
  window_size: 0.032
  mel_bins: 32

train:
  data: data/fsdd/prepared
  save_model: runs/fsdd/model
  seed: 1

  conv_channels: [16, 32, 64]
  subsample: 4
  specaugment_masks: 2
  encoder_type: brnn
  decoder_type: rnn
  layers: 1
  hidden_size: 128
  src_word_vec_size: 128
  tgt_word_vec_size: 32
  input_feed: 0
  dropout: 0.1
  label_smoothing: 0.1

  batch_size: 32
  learning_rate: 0.005
  weight_decay: 0.1
  optim: muon
  adam_beta2: 0.98
  normalization: tokens
  decay_method: linear
  warmup_steps: 100
  train_steps: 1600
  valid_steps: 400

translate:
  model: runs/fsdd/model_step_1600.pt
  src: data/fsdd/test.src
  src_dir: data/fsdd
  tgt: data/fsdd/test.tgt
  output: runs/fsdd/model.test.txt
  report_wer: true
