"""The rows of the benchmark. A new family is a module with `WORKLOADS`, listed here."""

from bench.workloads import hypergradient, lasso_cv, lasso_path, least_squares, small_fits

FAMILIES = (least_squares, lasso_path, lasso_cv, hypergradient, small_fits)

WORKLOADS = {workload.name: workload for family in FAMILIES for workload in family.WORKLOADS}
GROUPS = [group for family in FAMILIES for group in getattr(family, "GROUPS", ())]
