"""The recipes that assign clips to the parts of each config.

A config is a dict from part name to ascending row indices of the clips table. It depends only on
the input values, not on row order, machine or library version: all arithmetic is on integers, and
pseudo-random numbers are BLAKE2 hashes of names.
"""

lazy from sep28k.partitions.exclusive import derive_x2_config, exclusive_partitions
lazy from sep28k.partitions.grouping import (
    PART_NAMES,
    find_connected_components,
    get_part_indices,
    group_rows_by_part,
    hash_names,
    make_fold_names,
    make_lopo_names,
)
lazy from sep28k.partitions.published import (
    assign_agnostic_folds,
    make_agnostic_configs,
    make_fluencybank_config,
    make_published_configs,
    make_sep12k_config,
)
lazy from sep28k.partitions.refinement import (
    find_group_outliers,
    find_leaking_clips,
    find_similar_voice_clips,
)
