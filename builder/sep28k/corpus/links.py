"""Which episodes users report to be online, and the new URLs of those that moved."""

import json
import re
from functools import cache

import pandas as pd

from sep28k.io import settings


def rewrite_url(url: str) -> str:
    """Return the episode's current URL, which is `url` unless it is known to have moved."""
    report = _find_report(url)
    if "rewrite" not in report:
        return url
    return re.sub(report["pattern"], report["rewrite"], url, count=1)


def get_availability(episodes: pd.DataFrame) -> pd.Series:
    """Return the reported state of each row's `url`, or "unknown". This is not a live check."""
    states = [
        _find_report(url).get("availability", "unknown") for url in episodes["url"].fillna("")
    ]
    return pd.Series(states, index=episodes.index, dtype="string", name="audio_availability")


@cache
def _load_reports() -> list[dict[str, str]]:
    """Return the shipped reports, each of which applies to a URL pattern."""
    return json.loads((settings.METADATA / "episode_urls.json").read_bytes())["links"]


def _find_report(url: str) -> dict[str, str]:
    """Return the first report whose pattern matches `url`, or an empty one."""
    return next((report for report in _load_reports() if re.match(report["pattern"], url)), {})
