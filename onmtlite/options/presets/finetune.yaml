# For adapting the model of -train_from. The sections after `train` apply, in order, where their name fits.
preprocess:
  src_seq_length: 512
  tgt_seq_length: 511
  valid_size: 500
  valid_max_share: 0.1
  src_seq_length_trunc: 512

train:
  model_dtype: auto
  batch_type: tokens
  batch_size: 512
  accum_count: 1
  normalization: tokens
  dropout_after_epochs: 3
  optim: relative_adam
  adam_beta2: 0.98
  adam_eps: 1e-8
  learning_rate: 0.001
  max_grad_norm: 1
  decay_method: wsd
  warmup_steps: 10
  decay_share: 0.7
  train_steps: 1000
  report_every: 10
  valid_size: 500  # for a `data:` block
  valid_max_share: 0.1
  valid_by: ""  # the checkpoint's was a column of other data
  valid_count: 5
  valid_time_share: 0.05
  valid_batch_type: tokens
  valid_batch_size: 2048
  early_stopping: 0
  early_stopping_criteria: [ppl]
  end_on_best: true
  save_checkpoint_steps: 1000
  keep_checkpoint: 1

gpu:
  batch_size: 4096
  valid_batch_size: 8192

t5:
  learning_rate: 0.003
mt5:
  learning_rate: 0.003

whisper:
  optim: adam
  audio_padding: 0
  batch_type: sents
  batch_size: 16
  valid_batch_type: sents
  valid_batch_size: 16
  learning_rate: 0.00005

# A model that onmtlite or OpenNMT-py trained from scratch.
scratch:
  dropout_after_epochs: 0
  optim: adam
  learning_rate: 0.001

lora:
  optim: adam  # half of an adapter starts at zero, so it has no scale of its own
  learning_rate: 0.002
