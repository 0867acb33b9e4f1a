# Image to text: lines of old German print. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/archiscribe/train.src
  train_tgt: data/archiscribe/train.tgt
  valid_src: data/archiscribe/valid.src
  valid_tgt: data/archiscribe/valid.tgt
  save_data: data/archiscribe/prepared
  data_type: img
  src_dir: data/archiscribe
  image_channel_size: 1
  image_height: 32
  tgt_seq_length: 200

train:
  data: data/archiscribe/prepared
  save_model: runs/archiscribe/model
  seed: 1

  conv_channels: [16, 48, 64]
  subsample: 4
  image_distortion: 0.7
  encoder_type: cnn
  enc_layers: 3
  decoder_type: cnn
  dec_layers: 2
  hidden_size: 128
  word_vec_size: 128
  position_encoding: true
  param_init: 0
  dropout: 0.1
  lambda_ctc: 1

  batch_size: 8
  learning_rate: 0.004
  weight_decay: 0.05
  optim: muon
  adam_beta2: 0.98
  normalization: tokens
  decay_method: linear
  warmup_steps: 100
  train_steps: 3200
  valid_steps: 400

translate:
  model: runs/archiscribe/model_step_3200.pt
  src: data/archiscribe/test.src
  src_dir: data/archiscribe
  tgt: data/archiscribe/test.tgt
  output: runs/archiscribe/model.test.txt
  ctc_weight: 0.7
  report_wer: true
