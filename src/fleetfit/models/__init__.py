"""Fitted models: prediction, storage and export."""
