"""The PromQL behind the dashboards. It reads only scraped metrics, so no rule is needed."""

from dataclasses import dataclass

JUDGED = 'outcome=~"ok|error|timeout|invalid_args|unknown_tool"'
REAL_TOOL = 'tool!="_unknown"'
# Only `tooltrace serve` has this series. What it shows at its first scrape is the store's history.
_FROM_SERVE = 'tooltrace_dropped_records_total{service="_unknown"}'


@dataclass(frozen=True)
class QueryBuilder:
    """Builds the PromQL for each figure, over the series that match `labels`, grouped by `by`.

    With a `window`, counters give their growth over it. Without, they give a rate per second.
    """

    labels: str
    by: tuple[str, ...] = ()
    window: str | None = None

    def where(self, matcher: str) -> "QueryBuilder":
        """Return a builder with one more label matcher."""
        return QueryBuilder(f"{self.labels}, {matcher}", self.by, self.window)

    def per(self, *labels: str) -> "QueryBuilder":
        """Return a builder that also groups by these labels."""
        return QueryBuilder(self.labels, self.by + labels, self.window)

    def counter(self, name: str) -> str:
        """Return the query for the growth, or the rate, of the counter `tooltrace_<name>`."""
        series = f"tooltrace_{name}{{{self.labels}}}"
        if self.window is None:
            return self._over_groups("sum", f"rate({series}[$__rate_interval])")
        # increase() misses what a series counted before its first scrape. So one that began
        # inside the window, and was never reset, gives its whole value instead. The spare
        # minute is for one made just before the window and first scraped inside it.
        created = f"tooltrace_{name.rpartition('_')[0]}_created{{{self.labels}}}"
        window = self.window
        growth = f"""
  last_over_time({series}[{window}])
    unless last_over_time({series}[1h] offset {window})
    unless ignoring (le) {created} < time() - {window}_ms / 1000 - 60
    unless on (job, instance) last_over_time({_FROM_SERVE}[{window}])
    unless resets({series}[{window}]) > 0
  or increase({series}[{window}])
"""
        return self._over_groups("sum", growth)

    def calls(self) -> str:
        return self.counter("calls_total")

    def success_rate(self) -> str:
        return _ratio(self.where('outcome="ok"').calls(), self.where(JUDGED).calls())

    def cancelled_share(self) -> str:
        return _ratio(self.where('outcome="cancelled"').calls(), self.calls())

    def retry_rate(self, kinds: str = "automatic|model|both") -> str:
        return _ratio(self.where(f'kind=~"{kinds}"').counter("retried_calls_total"), self.calls())

    def cache_hit_rate(self) -> str:
        lookups = "cache_lookups_total"
        return _ratio(self.where('result="hit"').counter(lookups), self.counter(lookups))

    def mean_output(self) -> str:
        return _ratio(self.counter("output_chars_sum"), self.counter("output_chars_count"))

    def quantile(self, rank: float, histogram: str = "call_duration_seconds") -> str:
        # The comparison drops the NaN of a tool that had no timed call.
        return f"histogram_quantile({rank}, {self.per('le').counter(f'{histogram}_bucket')}) >= 0"

    def errors(self) -> str:
        """Return the query for the failed calls, by error type."""
        return f"{self.per('error_type').counter('errors_total')} > 0"

    def tokens(self) -> str:
        return f"{self.counter('output_tokens_total')} > 0"

    def cost(self) -> str:
        return f"{self.counter('cost_total')} > 0"

    def in_flight(self) -> str:
        return self._over_groups("sum", f"tooltrace_calls_in_flight{{{self.labels}}}")

    def objective(self) -> str:
        """Return the query for the strictest objective, or the last known if the target is down."""
        series = f"tooltrace_success_objective{{{self.labels}, {REAL_TOOL}}}"
        now = self._over_groups("max", series)
        if self.window is None:
            return now
        return f"{now} or {self._over_groups('max', f'last_over_time({series}[{self.window}])')}"

    def shortfall(self) -> str:
        """Return the query for the larger of the objective's miss and cancellations over 10%."""
        real = self.where(REAL_TOOL)
        missed = f"({self.objective()}) - {real.success_rate()}"
        hanging = f'label_replace({real.cancelled_share()} - 0.1 > 0, "part", "hanging", "", "")'
        return self._over_groups("max", f"{missed}\nor {hanging}")

    def _over_groups(self, operator: str, inner: str) -> str:
        """Wrap `inner` in an aggregation such as `sum`, grouped by the labels in `by`."""
        grouping = f" by ({', '.join(self.by)}) " if self.by else ""
        return f"{operator}{grouping}({inner})"


def _ratio(part: str, whole: str) -> str:
    """Return a division that gives no value, and not NaN, where `whole` is zero."""
    return f"{part}\n/ ({whole} > 0)"
