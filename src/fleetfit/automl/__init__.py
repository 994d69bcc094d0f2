"""The search that needs no space: starting configurations, budget sharing and blending."""
