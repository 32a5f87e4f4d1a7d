"""Pretrained backbones, from their files to a model. Only the coordinator and `simulate` run it."""
