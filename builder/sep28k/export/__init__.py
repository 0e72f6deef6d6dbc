"""Write a split for other tools: as CSV, or as SpeechBrain or lhotse manifests."""

lazy from sep28k.export.formats import FORMATS
lazy from sep28k.export.run import export
