"""Write docs/python.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from annotationlib import Format
from importlib import import_module
from pathlib import Path

PAGE_PATH = Path(__file__).parents[1] / "docs" / "python.md"
#: The public interface: the names of each module below `sep28k`, in the order of the page.
PUBLIC_NAMES = {
    "dataset": "load class_names ClipAudio embed_audio collate holdout audio_classifier "
    "trainer_parts predict",
    "evaluation": "score_predictions find_errors as_text read_result write_result "
    "write_predictions Result open_protocol config_protocol tune_thresholds",
    "baselines": "run_baseline Run run_benchmark Benchmark get_model load_detector detect Model "
    "Training Detector Abilities response_regions",
    "baselines.best": "Detections write_detections",
    "splits": "open_split open_splits Split",
    "filters": "Filters",
    "audit": "audit as_text Audit audio_status AudioStatus",
    "fetch": "fetch plan_fetch Limits FetchResult",
    "audio": "find_audio read_audio AudioFolder AudioIndex check_alignment",
    "encoders": "get_encoder Encoder LayerEncoder Whisper W2v2",
    "features": "embed stream fill",
    "speakers": "label_speakers label_embeddings read_speakers write_speakers",
    "sources": "official_corpus",
    "corpus": "read_corpus Corpus Labels get_task Task",
    "partitions": "exclusive_partitions",
    "release": "build_release open_release Release Manifest",
    "publish": "publish files_to_publish",
    "export": "export",
    "review": "write_review",
    "report": "write_report",
    "errors": "Sep28kError InputError",
}
INTRODUCTION = """# Python reference

`make docs` generates this page from the docstrings. The names here are public, and all others may
change. `import sep28k` is quick, and loads a module such as `sep28k.audit` at its first use.
`sep28k.load` is `sep28k.dataset.load`.

Every function raises `sep28k.errors.InputError` for invalid input, and `Sep28kError` if it cannot
do its job for another reason. Messages go to the logger `sep28k`. Manifests, audits and results
are dictionaries of plain JSON values.
"""
_SECTION_HEADER = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n", re.MULTILINE)


def iterate_public_objects():
    """Yield the module name, the name and the object of everything public."""
    for module_name, names in PUBLIC_NAMES.items():
        module = import_module(f"sep28k.{module_name}")
        for name in names.split():
            yield module_name, name, getattr(module, name)


def format_signature(name, function):
    """Format a function's parameters and defaults, without annotations."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=_Placeholder() if isinstance(parameter.default, Path) else parameter.default,
        )
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def convert_docstring(docstring):
    """Convert a Google-style docstring to Markdown."""
    summary, *sections = _SECTION_HEADER.split(docstring)
    paragraphs = [summary.strip()]
    for header, body in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(body).strip()
        if header.startswith("Example"):
            paragraphs.append(f"```pycon\n{text}\n```")
        elif header in ("Returns", "Yields"):
            paragraphs.append(f"**{header}:** {' '.join(text.split())}")
        else:
            entries = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", re.sub(r"\n +", " ", text))
            paragraphs.append(f"**{'Arguments' if header == 'Args' else header}:**\n\n{entries}")
    return "\n\n".join(paragraphs)


def format_members(cls):
    """List the public methods and properties of a class, with their summaries."""
    lines = []
    for name, member in vars(cls).items():
        is_documented = inspect.isfunction(member) or inspect.isdatadescriptor(member)
        if (is_documented or hasattr(member, "func")) and member.__doc__ and name[0] != "_":
            label = format_signature(name, member) if inspect.isfunction(member) else name
            lines.append(f"- `{label}`: {member.__doc__.splitlines()[0]}")
    return "**Members:**\n\n" + "\n".join(lines) if lines else ""


def render_page():
    """Return the Markdown of the page."""
    blocks, previous_module = [INTRODUCTION.strip()], None
    for module_name, name, value in iterate_public_objects():
        if module_name != previous_module:
            blocks.append(f"## sep28k.{module_name}")
            previous_module = module_name
        blocks.append(f"### {name}")
        if not inspect.isclass(value):
            blocks.append(f"`{format_signature(name, value)}`")
        blocks.append(convert_docstring(inspect.getdoc(value)))
        if inspect.isclass(value):
            blocks.append(format_members(value))
    return "\n\n".join(filter(None, blocks)) + "\n"


class _Placeholder:
    """Stands for a default that is a path inside the installation."""

    def __repr__(self):
        return "..."


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
