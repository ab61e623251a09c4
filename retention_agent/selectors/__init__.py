"""Learned methods: arrays in, scores out."""
