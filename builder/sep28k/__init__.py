"""SEP-28k with speaker labels, speaker-exclusive splits and baselines.

`sep28k.load` gives the dataset. Each stage is a subpackage, imported at its first use.
"""

lazy import sep28k.audio as audio
lazy import sep28k.audit as audit
lazy import sep28k.baselines as baselines
lazy import sep28k.corpus as corpus
lazy import sep28k.dataset as dataset
lazy import sep28k.encoders as encoders
lazy import sep28k.errors as errors
lazy import sep28k.evaluation as evaluation
lazy import sep28k.export as export
lazy import sep28k.features as features
lazy import sep28k.fetch as fetch
lazy import sep28k.filters as filters
lazy import sep28k.partitions as partitions
lazy import sep28k.publish as publish
lazy import sep28k.release as release
lazy import sep28k.report as report
lazy import sep28k.review as review
lazy import sep28k.sources as sources
lazy import sep28k.speakers as speakers
lazy import sep28k.splits as splits
lazy from sep28k.dataset import load

__version__ = "1.2.0"
