import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

from fleetfit import SearchCV
from fleetfit.cli.app import app
from fleetfit.errors import InputError
from fleetfit.report.findings import Findings
from fleetfit.report.sources import read_source
from fleetfit.store.run import RunStore

IRIS = load_iris(return_X_y=True)
TREE = DecisionTreeClassifier(random_state=0)


def run_command(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.filterwarnings("ignore")
def test_saved_cv_results_give_back_scikit_learns_trials(tmp_path):
    grid = [{"max_depth": [None, 2, -1], "criterion": ["gini"]}, {"min_samples_leaf": [1, 30]}]
    search = GridSearchCV(TREE, grid, scoring=["accuracy", "neg_log_loss"], refit="neg_log_loss").fit(*IRIS)
    pd.DataFrame(search.cv_results_).to_csv(tmp_path / "results.csv")
    record = read_source(tmp_path / "results.csv", "neg_log_loss")
    assert [trial.params for trial in record.trials] == search.cv_results_["params"]
    assert type(record.trials[-1].params["min_samples_leaf"]) is int
    assert [trial.state for trial in record.trials].index("failed") == 2
    assert (record.best.number, record.best.score) == (search.best_index_, search.best_score_)
    assert record.notes["metric"] == {"name": "log_loss", "sign": -1}
    assert len(record.best.folds) == 5


def test_the_published_random_search(shared_data):
    findings = Findings(read_source(shared_data / "randomized_search_results.csv"))
    assert findings.best.number == 208
    assert next(iter(findings.importances)) == "learning_rate"
    assert all(dimension.log for dimension in findings.dimensions)


def test_the_command_reports_on_a_run_while_it_goes_on(tmp_path, run_of):
    with RunStore(tmp_path) as store:
        store.put(metric={"name": "log_loss", "sign": -1})
        for trial in run_of(5).trials:
            store.add(trial)
        assert run_command(tmp_path).stdout.strip() == str(tmp_path / "report.html")
    assert "still running" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_compares_runs(tmp_path):
    for name, depth in (("stump", 1), ("tree", 3)):
        SearchCV(TREE, {"max_depth": [depth]}, out=tmp_path / name, n_jobs=1, verbose=0).fit(*IRIS)
    run_command(tmp_path / "stump", tmp_path / "tree", "--out", tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text(encoding="utf-8")
    assert "2 runs compared" in page and "0.6667" in page
    assert "did not all use the same rows" not in page


def test_only_the_last_round_of_a_halving_search_can_win(tmp_path):
    (tmp_path / "halving.csv").write_text("iter,n_resources,param_a,mean_test_score\n0,9,1,0.9\n1,27,1,0.8\n")
    assert read_source(tmp_path / "halving.csv").best.number == 1


def test_the_command_replaces_only_its_own_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results.csv").write_text("param_a,mean_test_score\n1,0.5\n")
    with pytest.raises(InputError, match=r"ends in \.html"):
        run_command(tmp_path / "results.csv", "--out", tmp_path / "results.csv")
    assert run_command("results.csv").stdout == run_command("results.csv").stdout == "results.html\n"
    (tmp_path / "results.html").write_text("mine")
    with pytest.raises(InputError, match="not a fleetfit report"):
        run_command("results.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no run folder or file"), (b"", "Cannot read"), (b"a,b\n1,2\n", "mean_test_score")],
)
def test_a_file_that_holds_no_results_says_so(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path / "table.csv")
