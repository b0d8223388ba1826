"""The former name of `lazy_report`, until the runs import that."""

from streamfold.evaluation.reporting.lazy_report import LazyReport

Reading = LazyReport
