"""Settings, reading tables, writing outputs, the cache's databases and thread pools."""

lazy import sep28k.io.atomic as atomic
lazy import sep28k.io.settings as settings
lazy from sep28k.io.database import open_database
lazy from sep28k.io.display_table import DisplayTable
lazy from sep28k.io.outputs import (
    Output,
    OutputDirectory,
    PathLike,
    validate_output_directory,
    validate_output_path,
)
lazy from sep28k.io.pages import render_page
lazy from sep28k.io.parts import normalize_part_names, parse_part_name
lazy from sep28k.io.table_reader import TableLike, read_table
lazy from sep28k.io.tables import Table, normalize_column_name
lazy from sep28k.io.text import (
    TableFormat,
    escape_csv_formulas,
    format_cell,
    render_table,
)
lazy from sep28k.io.threads import map_in_threads, open_thread_pool, run_in_threads
