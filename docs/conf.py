"""Sphinx's settings.

The source folder is the repository's root, so the same links work there and in the built manual.
"""

import inspect
import re

import jaxtyping
from sphinx.ext import napoleon
from sphinx.util import logging
from sphinx.util.typing import stringify_annotation

import jaxprml
import jaxprml.sklearn

project = "jaxprml"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
smartquotes = False

html_theme = "furo"
html_title = project
html_show_copyright = False

default_role = "code"  # Docstrings put code in single backticks.
add_module_names = False
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True

documented = []


def public_objects(module):
    """Each (name, object) that a module exports, and that the modules it exports do."""
    own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public_objects(member)
        else:
            yield f"{module.__name__}.{name}", member


def note_documented(app, what, name, obj, options, lines):
    if any(lines):
        documented.append(obj)


def warn_of_undocumented(app, env):
    for name, member in [*public_objects(jaxprml), *public_objects(jaxprml.sklearn)]:
        if not any(member is obj for obj in documented):
            logging.getLogger(__name__).warning(f"{name} needs a docstring and a docs/api entry")


def to_restructured_text(app, what, name, obj, options, lines):
    if lines and lines[0].startswith("Alias for field number"):  # A named tuple's filler.
        lines.clear()
    in_doctest = False
    for i, line in enumerate(lines):
        in_doctest = bool(line) and (in_doctest or line.lstrip().startswith(">>>"))
        if not in_doctest:  # In a formula outside backticks, | and * are mathematics.
            lines[i] = re.sub(r"(`[^`]*`)|([|*])", lambda m: m[1] or f"\\{m[2]}", line)
    # As an extension, napoleon would take a property's words before a colon for its type.
    style = napoleon.Config(napoleon_use_param=False)
    lines[:] = napoleon.GoogleDocstring(lines, style, what="function").lines()


def shorten_types(app, what, name, obj, options, signature, returns):
    """`Any` tells a reader nothing, and Sphinx spells jaxtyping's aliases out as long unions."""
    any_type = r"~?(typing\.)?Any"
    union = r"Array(, '[^']*'\]) \| [^|]*ndarray\1( \| \S*number \| (float|int))?"
    if signature:
        signature = re.sub(rf": {any_type}( \| None)?(?=[,)]| =)", "", signature)
        signature = re.sub(union, r"ArrayLike\1", signature)
        for alias in "ArrayLike", "PRNGKeyArray":
            spelled_out = stringify_annotation(getattr(jaxtyping, alias), "smart")
            signature = signature.replace(spelled_out, alias)
    return signature, "" if re.fullmatch(any_type, returns or "") else returns


def setup(app):
    app.connect("autodoc-process-docstring", note_documented)
    app.connect("autodoc-process-docstring", to_restructured_text)
    app.connect("autodoc-process-signature", shorten_types)
    app.connect("env-check-consistency", warn_of_undocumented)
