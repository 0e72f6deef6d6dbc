"""Our dysfluency detector, `--model best`, and its application to recordings."""

lazy from sep28k.baselines.best.detections import Detections
lazy from sep28k.baselines.best.model import Best
lazy from sep28k.baselines.best.output import write_detections
lazy from sep28k.baselines.best.recordings import detect
lazy from sep28k.baselines.registry import load_detector
