"""The cache's SQLite files when locks are held or do not work."""

import signal
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from sep28k.errors import Sep28kError
from sep28k.io import database, open_database

SCHEMA = "CREATE TABLE IF NOT EXISTS numbers (value)"


@pytest.fixture
def other_connection(fresh_home):
    with open_database(fresh_home / "a.sqlite", SCHEMA):
        pass
    with closing(sqlite3.connect(fresh_home / "a.sqlite", check_same_thread=False)) as connection:
        yield connection


def test_a_file_system_without_locks_fails_at_once(fresh_home, monkeypatch):
    connect, lock_holders = sqlite3.connect, []

    def connect_to_locked_file(path, **options):
        # SQLite reports a lock that the file system refuses as it reports a held one.
        lock_holders.append(connect(path))
        lock_holders[-1].execute("BEGIN EXCLUSIVE")
        return connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_to_locked_file)
    start = time.monotonic()
    with (
        pytest.raises(Sep28kError, match=r"working locks.*SEP28K_HOME"),
        open_database(fresh_home / "a.sqlite", SCHEMA),
    ):
        pass
    for connection in lock_holders:
        connection.close()
    assert time.monotonic() - start < 5


def test_a_lock_that_is_never_released_times_out(fresh_home, other_connection, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.3)
    other_connection.execute("BEGIN EXCLUSIVE")
    with (
        pytest.raises(Sep28kError, match="SEP28K_HOME"),
        open_database(fresh_home / "a.sqlite", SCHEMA),
    ):
        pass


def test_ctrl_c_interrupts_the_wait_for_a_lock(fresh_home, other_connection):
    other_connection.execute("BEGIN EXCLUSIVE")
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with open_database(fresh_home / "a.sqlite", SCHEMA):
            pass
    signal.signal(signal.SIGINT, previous_handler)
    assert time.monotonic() - start < 5


@pytest.mark.parametrize(
    "lock", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM numbers"], ids=["writer", "reader"]
)
def test_a_write_waits_for_a_lock_and_loses_no_row(fresh_home, other_connection, lock):
    other_connection.executescript(lock)
    threading.Timer(0.6, other_connection.rollback).start()
    with open_database(fresh_home / "a.sqlite", SCHEMA) as connection, connection:
        connection.executemany("INSERT INTO numbers VALUES (?)", zip([1, 2]))
    assert other_connection.execute("SELECT * FROM numbers").fetchall() == [(1,), (2,)]


def test_a_damaged_file_is_reported_as_a_cache_to_delete(tmp_path):
    (tmp_path / "a.sqlite").write_text("not a database" * 100)
    with (
        pytest.raises(Sep28kError, match="delete it"),
        open_database(tmp_path / "a.sqlite", SCHEMA),
    ):
        pass
