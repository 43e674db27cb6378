"""The stages of the batch job, as PTransforms over Arrow batches."""

from detmon.jobs.transforms.join import Joined, JoinLabels
from detmon.jobs.transforms.measure import Measured, MeasureWindows
from detmon.jobs.transforms.read import ReadRecords, Records, ValidateRecords
from detmon.jobs.transforms.write import MetricTables, WriteMetrics

__all__ = [
    "JoinLabels",
    "Joined",
    "MeasureWindows",
    "Measured",
    "MetricTables",
    "ReadRecords",
    "Records",
    "ValidateRecords",
    "WriteMetrics",
]
