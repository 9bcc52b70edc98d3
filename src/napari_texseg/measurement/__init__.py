"""Area tables and their uncertainty: measurements, spot checks, comparisons and summaries.

To add a per-class or per-region measurement, add its column in `measures`.
"""

from .areas import build_area_table, count_labels, measure_class_areas
from .measures import measure
from .table import Table, concatenate_tables, write_csv

__all__ = [
    "Table",
    "build_area_table",
    "concatenate_tables",
    "count_labels",
    "measure",
    "measure_class_areas",
    "write_csv",
]
