# Splitting a sentence in two, by copying with coverage. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/wikisplit/train.src.gz
  train_tgt: data/wikisplit/train.tgt.gz
  valid_src: data/wikisplit/valid.src.gz
  valid_tgt: data/wikisplit/valid.tgt.gz
  save_data: data/wikisplit/prepared
  share_vocab: true
  src_vocab_size: 2000
  src_seq_length: 100
  tgt_seq_length: 100

train:
  data: data/wikisplit/prepared
  save_model: runs/wikisplit/model
  seed: 1

  encoder_type: brnn
  decoder_type: rnn
  layers: 1
  hidden_size: 128
  word_vec_size: 128
  share_embeddings: true
  share_decoder_embeddings: true
  input_feed: 0
  copy_attn: true
  reuse_copy_attn: true
  coverage_attn: true
  lambda_coverage: 0.1
  dropout: 0.1

  batch_type: tokens
  batch_size: 1536
  learning_rate: 0.008
  weight_decay: 0.05
  optim: muon
  adam_beta2: 0.98
  normalization: tokens
  decay_method: linear
  warmup_steps: 100
  train_steps: 700
  valid_steps: 350

translate:
  model: runs/wikisplit/model_step_700.pt
  src: data/wikisplit/test.src.gz
  tgt: data/wikisplit/test.tgt.gz
  output: runs/wikisplit/model.test.txt
  batch_size: 64
  max_length: 120
  report_bleu: true
  bleu_tokenize: none
