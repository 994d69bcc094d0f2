import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Triton reads this when it is first imported, which PyTorch may do.
os.environ.setdefault("TRITON_INTERPRET", "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# A shell starts background jobs with Ctrl-C ignored, and then the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets (../shared/data) are not present")
    return folder
