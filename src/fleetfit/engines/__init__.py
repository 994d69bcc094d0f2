"""Compiled code: training and running nets, and walking trees."""
