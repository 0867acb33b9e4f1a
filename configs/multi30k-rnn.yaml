# A bidirectional LSTM with an input-feed decoder for Multi30k English-German. It is run like
# multi30k.yaml, and prepares the same data.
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
  save_model: runs/multi30k/rnn
  seed: 1

  encoder_type: brnn
  decoder_type: rnn
  layers: 1
  hidden_size: 256
  word_vec_size: 256
  share_embeddings: true
  share_decoder_embeddings: true
  dropout: 0.2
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
  train_steps: 1400
  valid_steps: 350
  valid_batch_size: 128

translate:
  model: runs/multi30k/rnn_step_1400.pt
  src: data/multi30k/test2016.en
  tgt: data/multi30k/test2016.de
  output: runs/multi30k/rnn.test2016.de
  report_bleu: true
