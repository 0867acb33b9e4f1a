# A small Transformer for Multi30k English-German. Get the data with tools/prepare_multi30k.py, then give
# this file as -config to preprocess.py, train.py and translate.py. docs/recipes.md has the results.
preprocess:
  train_src: data/multi30k/train.en
  train_tgt: data/multi30k/train.de
  valid_src: data/multi30k/val.en
  valid_tgt: data/multi30k/val.de
  save_data: data/multi30k/prepared
  subword: bpe
  subword_vocab_size: 4000
  share_vocab: true
  src_seq_length: 100
  tgt_seq_length: 100

train:
  data: data/multi30k/prepared
  save_model: runs/multi30k/transformer
  seed: 1

  encoder_type: transformer
  decoder_type: transformer
  enc_layers: 3
  dec_layers: 2
  hidden_size: 128
  word_vec_size: 128
  transformer_ff: 512
  heads: 4
  position_encoding: true
  share_embeddings: true
  share_decoder_embeddings: true
  param_init: 0
  dropout: 0.05
  attention_dropout: 0
  label_smoothing: 0.1

  batch_type: tokens
  batch_size: 2048
  normalization: tokens
  optim: muon
  adam_beta2: 0.98
  learning_rate: 0.008
  weight_decay: 0.05
  decay_method: linear
  warmup_steps: 100
  train_steps: 1600
  valid_steps: 400
  valid_batch_size: 128

translate:
  model: runs/multi30k/transformer_step_1600.pt
  src: data/multi30k/test2016.en
  tgt: data/multi30k/test2016.de
  output: runs/multi30k/transformer.test2016.de
  report_bleu: true
