"""Check a config, or a user's own split, for leaks and imbalance."""

lazy from sep28k.audit.acoustic import AcousticVoices, cluster_speakers
lazy from sep28k.audit.coverage import AudioStatus, audio_status, count_by_split, get_main_configs
lazy from sep28k.audit.description import describe_corpus
lazy from sep28k.audit.findings import Audit, ClusterQuality, CorpusTables, Findings, Verdict
lazy from sep28k.audit.leaks import count_shared_voices
lazy from sep28k.audit.run import audit
lazy from sep28k.audit.text import as_text, build_corpus_tables, build_split_tables
lazy from sep28k.audit.verdict import audit_split, get_verdict
