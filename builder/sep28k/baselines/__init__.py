"""Dysfluency detectors, and the experiments that train and test them on any split."""

lazy import sep28k.baselines.best as best
lazy from sep28k.baselines.best import Detections, detect
lazy from sep28k.baselines.experiments.baseline import run_baseline
lazy from sep28k.baselines.experiments.benchmark import Benchmark, run_benchmark
lazy from sep28k.baselines.experiments.evaluation import Run, build_training, evaluate
lazy from sep28k.baselines.experiments.tables import build_summary_tables
lazy from sep28k.baselines.model import Abilities, Detector, Model, Training
lazy from sep28k.baselines.paper.slp import response_regions
lazy from sep28k.baselines.registry import MODELS, get_model, load_detector
