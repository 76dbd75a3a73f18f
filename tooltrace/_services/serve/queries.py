"""The queries that a reader may ask by URL. To offer another, add its function here."""

from tooltrace._analysis.absence import absence
from tooltrace._analysis.assessment import health, report
from tooltrace._analysis.calls import bounds_of_latest, extent, page_of_calls, running_calls
from tooltrace._analysis.catalogue.comparison import compare
from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.contents import contents
from tooltrace._analysis.error_groups import error_groups
from tooltrace._analysis.findings import findings
from tooltrace._services.watch.watcher import plan_messages
from tooltrace._store.queries import Query

# Each must only read, and must bind whatever text it is given, never writing it into SQL.
QUERIES: tuple[Query, ...] = (
    absence,
    bounds_of_latest,
    catalogue,
    compare,
    contents,
    error_groups,
    extent,
    findings,
    health,
    page_of_calls,
    report,
    plan_messages,
    running_calls,
)
