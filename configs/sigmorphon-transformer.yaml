# The other half of the ensemble of sigmorphon.yaml. docs/recipes.md has the commands and the results.
preprocess:
  train_src: data/sigmorphon/fre/train.src
  train_tgt: data/sigmorphon/fre/train.tgt
  valid_src: data/sigmorphon/fre/dev.src
  valid_tgt: data/sigmorphon/fre/dev.tgt
  save_data: data/sigmorphon/fre/prepared

train:
  data: data/sigmorphon/fre/prepared
  save_model: runs/sigmorphon/fre-transformer
  seed: 1

  encoder_type: transformer
  decoder_type: transformer
  enc_layers: 3
  dec_layers: 1
  hidden_size: 128
  word_vec_size: 128
  heads: 4
  transformer_ff: 384
  max_relative_positions: -1
  scale_embeddings: true
  param_init: 0
  dropout: 0.1
  attention_dropout: 0
  label_smoothing: 0.1
  lambda_ctc: 0.3

  model_dtype: auto
  batch_type: tokens
  batch_size: 1024
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.007
  weight_decay: 0.1
  decay_method: wsd
  warmup_steps: 100
  train_minutes: 2.4
  valid_batch_size: 256

translate:
  model: runs/sigmorphon/fre-transformer
  src: data/sigmorphon/fre/test.src
  tgt: data/sigmorphon/fre/test.tgt
  output: runs/sigmorphon/fre-transformer.test.txt
  batch_size: 128
  max_length: 50
  ctc_weight: 0  # CTC helps training, but cannot spell more phones than a word has letters
  report_wer: true
