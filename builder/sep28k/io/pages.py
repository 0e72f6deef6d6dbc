"""Render the HTML pages from their Jinja templates."""

import jinja2


def render_page(package: str, template_name: str, **context: object) -> str:
    """Render a template of `package`, with autoescaping and the macros in `io/templates`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, [package, "sep28k.io"])]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(template_name).render(context)
