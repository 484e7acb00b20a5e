"""Every data layout as one table, split by patient."""
