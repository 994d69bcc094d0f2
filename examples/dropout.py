"""Dropout on a table: does it help a small net to predict age?"""

import plotly.graph_objects as go
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold
from study import argument_parser, save_picture, timed

from fleetfit import NetRegressor, SearchCV, read_table

parser = argument_parser(__doc__, "jh-simple-dataset.csv")
parser.add_argument("--epochs", type=int, default=500)
arguments = parser.parse_args()

X = read_table(arguments.data, drop=["id"])
y = X.pop("age")
net = NetRegressor((20, 10), batch_size=32, epochs=arguments.epochs, patience=5)
folds = KFold(5, shuffle=True, random_state=0)
options = {"scoring": "rmse", "honest": True, "keep_predictions": True, "refit": False, "random_state": 0}

with timed("The cross-validation"):
    runs = {
        rate: SearchCV(net, {"dropout": [rate]}, cv=folds, **options).fit(X, y) for rate in (0.0, 0.1, 0.5)
    }

figure = go.Figure(layout={"xaxis_title": "Fold", "yaxis_title": "RMSE, years"})
for rate, run in runs.items():
    by_fold = [-run.cv_results_[f"split{fold}_test_score"][0] for fold in range(5)]
    overall = root_mean_squared_error(y, run.oof_predictions_)
    print(
        f"Dropout {rate}: RMSE by fold", *(f"{each:.3f}" for each in by_fold), f"; out of fold {overall:.3f}"
    )
    figure.add_bar(x=[*"12345", "All out-of-fold rows"], y=[*by_fold, overall], name=f"dropout {rate}")
print(f"Predicting the mean: RMSE {y.std(ddof=0):.3f}")

save_picture(figure.update_xaxes(type="category"), arguments.picture)
