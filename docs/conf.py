"""Sphinx's settings. From the repository's root: ``sphinx-build -W -c docs . docs/_build/html``.

The root is the source folder, so that links to the model cards and the examples are the same here as on GitHub.
"""

import re
from pathlib import Path

from sphinx.util.nodes import make_refnode

import mmdgen

project, release = "mmdgen", mmdgen.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/*.ipynb", "checkpoints/*.md", "CHANGELOG.md"]
exclude_patterns = [".*", "docs/_build", "runs"]

html_theme = "furo"
html_title = f"mmdgen {release}"
html_show_copyright = False

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300  # seconds for a cell

default_role = "py:obj"
autodoc_default_options = {"members": True, "show-inheritance": True}
autodoc_inherit_docstrings = False  # or an overridden hook would show the text of torch's or Lightning's
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_maximum_signature_line_length = 100
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"


def _rebase_readme_links(app, path, parent, content):
    """The README's links start from the root, but the page that includes it is in ``docs/``."""
    content[0] = re.sub(r"\]\((?!http|#)", "](../", content[0])


def _unlink_folders(app, docname, content):
    """GitHub can show a folder, and Sphinx cannot. Keep only the text of such a link."""
    here = Path(app.srcdir, docname).parent
    content[0] = re.sub(r"\[([^]]+)\]\((\.\./[^)]*)\)", lambda m: m[1] if (here / m[2]).is_dir() else m[0], content[0])


def _resolve_short_name(app, env, node, text):
    """Link a name such as ``Model.sample`` from any module, if exactly one documented object ends with it."""
    if node.get("refdomain") != "py" or re.fullmatch("[a-z]+", node["reftarget"]):  # such a word may be anything
        return None
    objects = env.domains["py"].objects
    found = {(o.docname, o.node_id) for name, o in objects.items() if name.endswith(f".{node['reftarget']}")}
    return make_refnode(app.builder, node["refdoc"], *found.pop(), text) if len(found) == 1 else None


def _skip_private_bases(app, name, cls, options, bases):
    bases[:] = [base.__base__ if getattr(base, "__name__", "").startswith("_") else base for base in bases]


def setup(app):
    app.connect("autodoc-process-bases", _skip_private_bases)
    app.connect("include-read", _rebase_readme_links)
    app.connect("source-read", _unlink_folders)
    app.connect("missing-reference", _resolve_short_name)
