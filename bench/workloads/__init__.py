"""The rows of the benchmark. A new family is a module with `WORKLOADS`, listed here."""

from bench.workloads import (
    evidence,
    gpu,
    hypergradient,
    information,
    l1_logistic,
    large,
    lasso_cv,
    lasso_path,
    least_squares,
    leave_one_out,
    logistic,
    logistic_cv,
    qda,
    small_fits,
    svm,
    tune_step,
    whole,
    wide,
)

FAMILIES = (
    least_squares,
    lasso_path,
    lasso_cv,
    hypergradient,
    small_fits,
    leave_one_out,
    evidence,
    tune_step,
    logistic,
    logistic_cv,
    l1_logistic,
    qda,
    information,
    svm,
    whole,
    large,
    gpu,
    wide,
)

WORKLOADS = {workload.name: workload for family in FAMILIES for workload in family.WORKLOADS}
GROUPS = [group for family in FAMILIES for group in getattr(family, "GROUPS", ())]
