# OpenNMT-py's recipe in tools/race.py: a small Transformer for minutes on two cores.
# The race adds the data, and stretches start_decay_steps and decay_steps with train_steps.
encoder_type: transformer
decoder_type: transformer
enc_layers: 3
dec_layers: 2
hidden_size: 128
word_vec_size: 128
heads: 4
transformer_ff: 512
position_encoding: true
share_embeddings: true
share_decoder_embeddings: true
self_attn_type: scaled-dot  # the only kind that CTranslate2 converts
param_init: 0
param_init_glorot: true
dropout: [0.0]
attention_dropout: [0.0]
label_smoothing: 0.1

batch_type: tokens
batch_size: 1024
normalization: tokens
optim: adam
adam_beta2: 0.98
max_grad_norm: 1
decay_method: noamwd
learning_rate: 0.5
warmup_steps: 300
train_steps: 1700
start_decay_steps: 1000
decay_steps: 70
learning_rate_decay: 0.8
