"""Download a corpus's episodes and keep only their clips."""

lazy from sep28k.fetch.errors import DIFFERENT_RECORDING
lazy from sep28k.fetch.limits import Limits
lazy from sep28k.fetch.manifest import read_shifts
lazy from sep28k.fetch.plan import Job, plan_fetch
lazy from sep28k.fetch.run import FetchResult, fetch
