"""warmset beside its peers and the machine's limits. docs/performance.md gives the method."""
