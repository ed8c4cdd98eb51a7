"""Choose a lasso's penalty by 5-fold cross-validation: diabetes data, quadratic basis."""

import jax
import numpy as np
from sklearn.datasets import load_diabetes

import jaxprml as jp

jax.config.update("jax_enable_x64", True)

x, t = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

# Centring first keeps the products from echoing the inputs; scaling last penalises terms alike.
basis = (jp.bases.Standardize(), jp.bases.Polynomial(2), jp.bases.Standardize())
model = jp.Linear(basis=basis, penalty=jp.penalties.Lasso(1.0))

lams = jp.lambda_grid(model, x, t)
result = jp.sweep(model, x, t, over={"penalty.lam": lams}, criterion=jp.criteria.KFold(5))

coef = np.asarray(result.best_fit.coef)
names = result.best_fit.feature_names
error = float(result.best_score)

print(f"Diabetes progression: {len(t)} patients, {x.shape[1]} inputs, {coef.size} candidate terms")
print(
    f"Chosen penalty:  lam = {float(result.best_params['penalty.lam']):.4g}, of {len(lams)} tried"
)
print(f"Held-out error:  {error:.0f} (mean squared, 5 folds; the variance of t is {t.var():.0f})")
print(f"Selected terms:  {np.count_nonzero(coef)}, each per standard deviation of the term")
for term in np.argsort(-np.abs(coef))[: np.count_nonzero(coef)]:
    print(f"  {names[term]:<12}{coef[term]:8.2f}")
