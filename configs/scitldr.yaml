# A paper's abstract in one sentence, by copying with coverage. docs/recipes.md has the data and the results.
preprocess:
  train_src: data/scitldr/train.src.gz
  train_tgt: data/scitldr/train.tgt.gz
  valid_src: data/scitldr/valid.src.gz
  valid_tgt: data/scitldr/valid.tgt.gz
  save_data: data/scitldr/prepared
  lower: true
  share_vocab: true
  src_vocab_size: 2000
  src_seq_length_trunc: 150
  src_seq_length: 150
  tgt_seq_length: 100

train:
  data: data/scitldr/prepared
  save_model: runs/scitldr/model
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
  dropout: 0.3

  batch_size: 16
  learning_rate: 0.005
  weight_decay: 0.1
  optim: muon
  adam_beta2: 0.98
  normalization: tokens
  decay_method: linear
  warmup_steps: 100
  train_steps: 750
  valid_steps: 125

translate:
  model: runs/scitldr/model_step_750.pt
  src: data/scitldr/test.src.gz
  tgt: data/scitldr/test.tgt.gz
  output: runs/scitldr/model.test.txt
  min_length: 15
  max_length: 60
  block_ngram_repeat: 3
  ban_unk_token: true
  report_rouge: true
