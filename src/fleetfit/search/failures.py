"""What a search says of its failed trials, and its one error if no candidate finished."""

from collections import Counter
from collections.abc import Sequence

from fleetfit.errors import FleetfitError
from fleetfit.records import Trial
from fleetfit.search.budget import about


class NoResultError(FleetfitError, ValueError):
    """No candidate finished."""


class _NoResultForWrongType(NoResultError, TypeError):
    """Callers who expect an estimator's TypeError can catch the search's."""


def no_result(failures: Counter[str], time_limit: float | None, seconds_needed: float) -> NoResultError:
    """`failures` counts causes. `time_limit` is None unless it ended the search."""
    sentences = []
    if time_limit is not None:
        sentences.append(f"No candidate finished within the time limit of {about(time_limit)} s.")
        if seconds_needed > time_limit:
            sentences.append(f"One needs about {about(seconds_needed, 2)} s.")
        elif not failures:
            sentences.append(f"One needs more than {about(time_limit)} s.")
    if failures:
        (cause, times), total = failures.most_common(1)[0], failures.total()
        many = f"All {total} trials failed. The commonest cause ({times} of {total})"
        sentences.append(f"{many if total > 1 else 'The only trial failed'}: {cause}")
        if cause.startswith("TypeError:"):
            return _NoResultForWrongType(" ".join(sentences))
    return NoResultError(" ".join(sentences) or "There was no candidate to evaluate.")


def failure_note(trials: Sequence[Trial]) -> str | None:
    """For a search that has a result, though some of its trials failed."""
    if not (causes := Counter(trial.error for trial in trials if trial.state == "failed")):
        return None
    return (
        f"{causes.total()} of {len(trials)} trials failed. The commonest cause: {causes.most_common(1)[0][0]}"
    )
