"""Multi-view augmentations for self-supervised learning."""
