"""Splits a model into parts for an accelerator and parts for the CPU."""
