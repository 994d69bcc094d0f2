"""Boosting on the census: a random search over a scikit-learn pipeline."""

from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder
from study import argument_parser, save_picture, timed

from fleetfit import Float, Int, SearchCV, read_table

parser = argument_parser(__doc__, "adult-census.csv")
parser.add_argument("--trials", type=int, default=200)
parser.add_argument("--jobs", type=int, help="by default, all cores")
arguments = parser.parse_args()

X = read_table(arguments.data, drop=["education-num"])
y = X.pop("class")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=42)

ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
encoder = make_column_transformer((ordinal, list(X.select_dtypes("category"))), remainder="passthrough")
pipeline = Pipeline([("encoder", encoder), ("trees", HistGradientBoostingClassifier(random_state=42))])
space = {
    "trees__l2_regularization": Float(1e-6, 1e3, log=True),
    "trees__learning_rate": Float(1e-3, 10, log=True),
    "trees__max_leaf_nodes": Int(2, 256, log=True),
    "trees__min_samples_leaf": Int(1, 100, log=True),
    "trees__max_bins": Int(2, 255, log=True),
}

search = SearchCV(
    pipeline, space, sampler="random", n_trials=arguments.trials, n_jobs=arguments.jobs, random_state=0
)
with timed("The search"):
    search.fit(X_train, y_train)
print(search.trials_["state"].value_counts().to_dict(), search.best_params_)
print(f"Cross-validation accuracy, used for selection: {search.best_score_:.4f}")
print(f"Test accuracy {search.score(X_test, y_test):.4f}")
save_picture(search.figures()["parallel"], arguments.picture)
