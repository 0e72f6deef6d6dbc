"""A podcast host on loopback with the faults of real ones, and episodes and tables to serve."""

import io
import re
import threading
import time
from collections import defaultdict
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

from sep28k.corpus import UPSTREAM_NAMES

RATE = 16_000


def generate_tones(seconds, seed, rate=RATE):
    """Return frequency-modulated tones that never repeat and are equal at any sample rate."""
    rng = np.random.default_rng(seed)
    times = np.arange(int(seconds * rate)) / rate
    tones = [
        np.sin(2 * np.pi * pitch * times + 300 * np.sin(modulation * times + phase))
        for pitch, modulation, phase in rng.uniform((300, 0.3, 0), (2000, 2, 6), (3, 3))
    ]
    return (0.2 * np.sum(tones, axis=0)).astype(np.float32)


def encode_tones(
    seconds, seed, kind="mp3", rate=44_100, layout="stereo", options=None, bit_rate=64_000
):
    """Return an mp3 or m4a file of `generate_tones`."""
    container, codec = {"mp3": ("mp3", "libmp3lame"), "m4a": ("ipod", "aac")}[kind]
    buffer = io.BytesIO()
    with av.open(buffer, "w", container, options=options or {}) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        stream.cctx.bit_rate = bit_rate
        samples = np.tile(
            generate_tones(seconds, seed, rate), (len(stream.cctx.layout.channels), 1)
        )
        frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def encode_media(container, codec, tracks, *, default=0, video=False, start_seconds=0):
    """Return a file with one audio stream for each array of `tracks`, and optionally video."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as file:
        streams = [file.add_stream(codec, rate=RATE, layout="mono") for _ in tracks]
        streams[default].disposition = av.stream.Disposition.default
        if codec == "wmav2":  # This encoder has no default bit rate.
            streams[0].cctx.bit_rate = 32_000
        if video:
            pictures = file.add_stream("mpeg4", rate=5, width=16, height=16)
            for index in range(5):
                picture = av.VideoFrame(16, 16, "yuv420p")
                picture.pts = index
                file.mux(pictures.encode(picture))
            file.mux(pictures.encode(None))
        for stream, samples in zip(streams, tracks, strict=True):
            for start in range(0, len(samples), RATE // 4):
                block = samples[None, start : start + RATE // 4]
                frame = av.AudioFrame.from_ndarray(block, "flt", "mono")
                frame.rate, frame.time_base = RATE, Fraction(1, RATE)
                frame.pts = start + start_seconds * RATE
                file.mux(stream.encode(frame))
            file.mux(stream.encode(None))
    return buffer.getvalue()


def write_tables(directory, episodes):
    """Write the tables of `episodes`: (show, episode, url, starts of the 3 s clips in samples)."""
    label_lines = ["Show,EpId,ClipId,Start,Stop," + ",".join(UPSTREAM_NAMES.values())]
    episode_lines = ["Show,EpId,url"]
    for show, episode, link, starts in episodes:
        episode_lines.append(f"{show},{episode},{link}")
        label_lines += [
            f"{show},{episode},{clip},{start},{start + 3 * RATE}" + ",0" * len(UPSTREAM_NAMES)
            for clip, start in enumerate(starts)
        ]
    paths = directory / "labels.csv", directory / "episodes.csv"
    for path, lines in zip(paths, (label_lines, episode_lines), strict=True):
        path.write_text("\n".join(lines) + "\n")
    return paths


class PodcastHost(ThreadingHTTPServer):
    """Serves `files`. `faults[path]` has a fault for each request; the last one repeats.

    A fault is a dict with any of: status, headers, body, and
    drop / stall / trickle (after so many bytes), no_range, no_length, max_range (bytes).
    `rate` limits each connection and `total_rate` all of them together, in bytes per second.
    """

    request_queue_size = 64

    def __init__(self, rate=None, total_rate=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.files, self.faults = {}, {}
        self.rate, self.total_rate = rate, total_rate
        self.requests = defaultdict(list)
        self.open_count = self.max_open_count = self.sent_bytes = 0
        self.next_send_time = 0.0
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"

    def add_file(self, path, content, *faults):
        self.files[path], self.faults[path] = content, list(faults) or [{}]
        return self.get_url(path)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore the error: clients disconnect on purpose."""


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        """Act as a proxy that requires a login."""
        self.send_error(407)

    def do_GET(self):
        host = self.server
        with host.lock:
            host.requests[self.path].append((time.monotonic(), self.headers.get("Range")))
            faults = host.faults.get(self.path, [{"status": 404}])
            fault = faults.pop(0) if len(faults) > 1 else faults[0]
            host.open_count += 1
            host.max_open_count = max(host.max_open_count, host.open_count)
        try:
            last_byte = self._send_response(fault)
        finally:
            with host.lock:
                host.open_count -= 1
        # Decrement first, or the client's next request could be counted along with this one.
        self.wfile.write(last_byte)

    def _send_response(self, fault):
        status, headers = fault.get("status", 200), dict(fault.get("headers", {}))
        content = fault.get("body", self.server.files.get(self.path) if status == 200 else b"")
        body = memoryview(content)
        requested_range = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if status == 200 and requested_range and not fault.get("no_range"):
            start = int(requested_range[1])
            body = body[start:][: fault.get("max_range")]
            status = 206 if body else 416
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
        if not fault.get("no_length"):
            headers["Content-Length"] = len(body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

        end = fault.get("drop", fault.get("stall", fault.get("trickle", len(body))))
        intact_part = body[:end]
        self._send_throttled(intact_part[:-1])
        if end >= len(body) or "drop" in fault:
            return intact_part[-1:]
        for offset in range(end - 1, end + 400):
            if self.server.closing.wait(0.05):
                break
            if "trickle" in fault:
                self.wfile.write(body[offset : offset + 1])
        return b""

    def _send_throttled(self, body):
        host, start_time = self.server, time.monotonic()
        step = min(1 << 18, int((host.rate or host.total_rate or 1e9) / 50))
        for offset in range(0, len(body), step):
            chunk, now = body[offset : offset + step], time.monotonic()
            due_time = start_time + (offset + len(chunk)) / host.rate if host.rate else now
            with host.lock:
                host.sent_bytes += len(chunk)
                if host.total_rate:
                    host.next_send_time = (
                        max(host.next_send_time, now - 0.05) + len(chunk) / host.total_rate
                    )
                    due_time = max(due_time, host.next_send_time)
            time.sleep(max(due_time - now, 0))
            self.wfile.write(chunk)
