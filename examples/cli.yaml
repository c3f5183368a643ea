# For examples/cli.py, which gives the model the datamodule's num_classes.
seed_everything: 1
trainer:
  max_epochs: 5
model:
  lr: 0.003
data:
  class_path: feedhorn.datamodules.ImageFolderDataModule
  init_args:
    data_dir: photos
    image_size: 32
    batch_size: 64
    val_split: 0.2
    augment: true
    normalize: true
