"""Pretrained encoders, cut into a frozen trunk and a tail that can adapt."""
