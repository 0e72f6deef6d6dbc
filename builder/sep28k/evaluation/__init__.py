"""Protocols and scores, the same for our baselines and for anyone's system."""

lazy from sep28k.evaluation.metrics import compute_average_precision, compute_vote_fit
lazy from sep28k.evaluation.predictions import build_predictions_table, write_predictions
lazy from sep28k.evaluation.protocols import config_protocol, make_grouped_protocol, open_protocol
lazy from sep28k.evaluation.references import (
    read_reference_predictions,
    write_reference_predictions,
)
lazy from sep28k.evaluation.results import (
    RESULT_FORMAT,
    Comparison,
    Result,
    read_result,
    write_result,
)
lazy from sep28k.evaluation.scores import compare_systems, score_split, summarize_results
lazy from sep28k.evaluation.scoring import find_errors, score_predictions
lazy from sep28k.evaluation.tables import (
    as_text,
    build_result_tables,
    describe_result,
    format_estimate,
    format_experiment_name,
    get_system_name,
)
lazy from sep28k.evaluation.thresholds import (
    NEVER,
    apply_thresholds,
    find_best_threshold,
    tune_thresholds,
)
