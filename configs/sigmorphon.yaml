# Spelling to pronunciation from 8,000 words: SIGMORPHON 2021's French, Dutch and Hungarian. Get the data with
# tools/prepare_sigmorphon.py. docs/recipes.md joins it with sigmorphon-transformer.yaml in an ensemble.
preprocess:
  train_src: data/sigmorphon/fre/train.src
  train_tgt: data/sigmorphon/fre/train.tgt
  valid_src: data/sigmorphon/fre/dev.src
  valid_tgt: data/sigmorphon/fre/dev.tgt
  save_data: data/sigmorphon/fre/prepared

train:
  data: data/sigmorphon/fre/prepared
  save_model: runs/sigmorphon/fre
  seed: 1

  encoder_type: brnn
  decoder_type: rnn
  enc_layers: 2
  dec_layers: 1
  hidden_size: 192
  word_vec_size: 64
  input_feed: 0
  dropout: 0.3
  label_smoothing: 0.1
  lambda_ctc: 0.3

  model_dtype: auto
  batch_type: tokens
  batch_size: 1024
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.012
  weight_decay: 0.1
  decay_method: wsd
  warmup_steps: 100
  train_minutes: 2.4
  valid_batch_size: 256

translate:
  model: runs/sigmorphon/fre
  src: data/sigmorphon/fre/test.src
  tgt: data/sigmorphon/fre/test.tgt
  output: runs/sigmorphon/fre.test.txt
  batch_size: 128
  max_length: 50
  ctc_weight: 0  # CTC helps training, but cannot spell more phones than a word has letters
  report_wer: true
