# The tiny preset, trained for longer on Multi30k's published lower-cased and tokenised form. Get the data
# with `tools/prepare_multi30k.py --form tok`. docs/recipes.md has the results.
preprocess:
  preset: tiny
  train_src: data/multi30k-tok/train.en
  train_tgt: data/multi30k-tok/train.de
  valid_src: data/multi30k-tok/val.en
  valid_tgt: data/multi30k-tok/val.de
  save_data: data/multi30k-tok/prepared

train:
  preset: tiny
  data: data/multi30k-tok/prepared
  save_model: runs/multi30k-tok/transformer
  seed: 1
  enc_layers: 4
  dropout: 0.15
  batch_size: 4096
  learning_rate: 0.008
  weight_decay: 0.1
  train_steps: 4400
  valid_steps: 400
  save_checkpoint_steps: 400

translate:
  model: runs/multi30k-tok/transformer
  src: data/multi30k-tok/test2016.en
  tgt: data/multi30k-tok/test2016.de
  output: runs/multi30k-tok/test2016.de
  report_bleu: true
  bleu_tokenize: none
