"""Times tensmith beside other engines. docs/performance.md gives the method."""
