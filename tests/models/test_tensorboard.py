import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from fleetfit import NetClassifier, SearchCV
from fleetfit.io.tensorboard import write_hparams
from fleetfit.records import RunRecord, Trial

pytest.importorskip("tensorboardX")
reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

X, y = load_iris(return_X_y=True)


def read(folder):
    return reader.EventAccumulator(str(folder), size_guidance={reader.HISTOGRAMS: 0}).Reload()


def test_logs_match_the_history_and_change_nothing(tmp_path):
    settings = {"hidden": (6,), "epochs": 4, "random_state": 0}
    net = NetClassifier(log_dir=tmp_path, **settings).fit(X, y)
    events = read(tmp_path)
    assert set(events.Tags()["scalars"]) == {"loss", "accuracy", "val_loss", "val_accuracy"}
    for name, values in NetClassifier(**settings).fit(X, y).history_.items():
        assert [event.step for event in events.Scalars(name)] == [1, 2, 3, 4]
        assert_allclose([event.value for event in events.Scalars(name)], values, rtol=1e-6)
    histogram = events.Histograms("layer_2/weights")[net.best_epoch_ - 1].histogram_value
    assert (histogram.num, histogram.max) == (18, net.coefs_[1].max())
    assert len(events.Histograms("layer_1/biases")) == 4
    assert "layer_1/relu" in [node.name for node in events.Graph().node]


def test_a_new_fit_supersedes_the_old_and_partial_fit_extends_it(tmp_path):
    net = NetClassifier((6,), epochs=5, log_dir=tmp_path).fit(X, y)
    net.set_params(epochs=2).fit(X, y).partial_fit(X, y)
    assert_allclose(
        [event.value for event in read(tmp_path).Scalars("loss")], net.history_["loss"], rtol=1e-6
    )


@pytest.mark.parametrize(("space", "refit"), [({"dropout": [0.0, 0.1]}, True), ({}, False)])
def test_a_search_logs_its_final_or_its_only_fit(tmp_path, space, refit):
    net = NetClassifier((6,), epochs=3, patience=None, log_dir=tmp_path)
    SearchCV(net, space, cv=0.3, refit=refit, n_jobs=1).fit(X, y)
    assert len(list(tmp_path.glob("events*"))) == 1
    assert len(read(tmp_path).Scalars("loss")) == 3


def test_hparams_hold_each_complete_trial_once(tmp_path):
    from tensorboard.plugins.hparams import metadata

    trials = (Trial(0, {"hidden": [4, 2], "rate": 0.5}, "complete", -0.25), Trial(1, {}, "failed", np.nan))
    for _ in range(2):
        write_hparams(RunRecord({"metric": {"name": "rmse", "sign": -1}}, trials), tmp_path)
    (folder,) = tmp_path.iterdir()
    events = read(folder)
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    params = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (params["hidden"].string_value, params["rate"].number_value) == ("[4, 2]", 0.5)
    assert [event.value for event in events.Scalars("cv_rmse")] == [0.25]
