"""A fleet's store: the spans that a Collector has put into ClickHouse."""
