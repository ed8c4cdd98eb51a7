"""Record what R's glmnet answers to each call in docs/sklearn.md. It needs Rscript and glmnet."""

import json
import subprocess

import numpy as np
from sklearn_common import GLMNET_ANSWERS, VALUES, N, rows_under, targets_for

# A fit is recorded as its predictions for ten rows, which determine its five coefficients.
SCRIPT = """
suppressMessages(library(glmnet))
glmnet.control(thresh = 1e-20, maxit = 1e7)
{assignments}
x <- matrix(x, nrow = length(y), byrow = TRUE)
answer <- {call}
if (inherits(answer, "glmnet")) answer <- predict(answer, x[1:10, ], type = "response")
cat(sprintf("%.12g", answer))
"""


def run(call, y):
    values = VALUES | {"y": y, "ids": np.arange(N) % 5}
    lines = [f"{name} <- c({json.dumps(np.ravel(v).tolist())[1:-1]})" for name, v in values.items()]
    script = SCRIPT.format(assignments="\n".join(lines), call=call)
    output = subprocess.check_output(["Rscript", "-"], input=script, text=True)
    return list(map(float, output.split()))


if __name__ == "__main__":
    answers = {call: run(call, targets_for(ours)) for call, ours in rows_under("glmnet")}
    entries = [f"{json.dumps(call)}: {json.dumps(answer)}" for call, answer in answers.items()]
    GLMNET_ANSWERS.write_text("{\n" + ",\n".join(entries) + "\n}\n")
