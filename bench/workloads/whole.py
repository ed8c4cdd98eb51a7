"""Two searches as whole processes: starting Python, the imports, compiling and leaving."""

from dataclasses import replace

from bench.workloads import logistic_cv, svm


def whole(family, name, peer):
    (row,) = (row for row in family.WORKLOADS if row.name == name)
    return replace(
        row,
        name=f"process-{name}",
        title=f"a whole process: {row.title}",
        target=1,
        peers=tuple(each for each in row.peers if each.name.startswith(peer)),
        timing="process",
    )


WORKLOADS = [
    whole(logistic_cv, "logistic-cv", "LogisticRegressionCV, newton-cholesky, sparse"),
    whole(svm, "svm-grid", "GridSearchCV"),
]
