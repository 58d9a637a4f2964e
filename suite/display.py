from suite.api import shown  # noqa: F401
from suite.studies.commands import as_html, as_text  # noqa: F401
