"""Import and export, over any `Store`. Imports only `model`.

`reading` turns a file into keys and values, `fitting` adapts them to a store, and `importing` writes the
difference. `exporting` writes a store's keys as a file. `differences` and `times` hold the notation that the
commands and the admin share. The other modules each know one syntax.
"""

from raftstore.formats.exporting import EXPORT_FORMATS, export
from raftstore.formats.importing import ImportPlan, apply_import, plan_import, preview_import
from raftstore.formats.reading import FORMATS, MASKED, MAX_FILE_BYTES, Contents, format_of, read_file

__all__ = [
    "EXPORT_FORMATS",
    "FORMATS",
    "MASKED",
    "MAX_FILE_BYTES",
    "Contents",
    "ImportPlan",
    "apply_import",
    "export",
    "format_of",
    "plan_import",
    "preview_import",
    "read_file",
]
