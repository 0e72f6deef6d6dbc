"""A small synthetic podcast corpus with known speakers, and the whole pipeline run on it."""

lazy from sep28k.demo.pipeline import DEMO_CONFIG, run_demo
