"""The coordinator's link to a Dask cluster. A thread does whatever may block, and reports by message."""

import pickle
import threading
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import cloudpickle
import sklearn
from distributed import Client, Future, KilledWorker

from fleetfit import __version__
from fleetfit.errors import FleetfitError, InputError
from fleetfit.records import Task
from fleetfit.workers import dask_remote
from fleetfit.workers.base import Evaluator
from fleetfit.workers.dask_remote import CleanupPlugin, Delivery, SearchPlugin

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_WATCH_SECONDS = 0.2
_CLOSE_SECONDS = 0.5


class Joined(NamedTuple):
    worker: str
    n_lanes: int


class Left(NamedTuple):
    worker: str


class Delivered(NamedTuple):
    pack: str
    outcome: Delivery | Exception | None  # None: lost on the way


class Link:
    """Puts `Joined`, `Left`, `Delivered` and errors in `messages`."""

    def __init__(self, evaluator: Evaluator, client: Any) -> None:
        self.messages: SimpleQueue[Joined | Left | Delivered | Exception] = SimpleQueue()
        self._plugin: SearchPlugin | None = SearchPlugin(_pickled(evaluator))
        self._owns_client = not isinstance(client, Client)
        self._client = _connect(client) if self._owns_client else client
        if self._client.status != "running":
            raise InputError("The Dask client is closed, or has lost its scheduler.")
        self.address = self._client.scheduler.address
        self._search = f"fleetfit-{uuid.uuid4().hex}"
        self._workers: dict[str, Future] = {}  # each with the task that loads the search there
        self._futures: dict[str, Future] = {}
        self._undelivered: dict[str, tuple[str, Future]] = {}  # each with its worker
        self._news = threading.Event()
        self._fetcher: threading.Thread | None = None
        self._cancellations: SimpleQueue[tuple[str, str, int]] = SimpleQueue()
        self._closing = threading.Event()
        self._replace_fetcher()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def has_workers(self) -> bool:
        """Ready or not."""
        return bool(self._workers)

    def send(self, worker: str, tasks: list[Task]) -> str:
        """Start a pack of tasks on a worker. Gives the pack's name."""
        pack = f"fleetfit-{uuid.uuid4().hex}"
        arguments = self._search, pack, cloudpickle.dumps(tasks)
        try:
            self._futures[pack] = self._client.submit(
                dask_remote.run_pack, *arguments, key=pack, workers=[worker]
            )
        except Exception as error:
            raise self._scheduler_lost() from error
        self._undelivered[pack] = worker, self._futures[pack]
        self._futures[pack].add_done_callback(lambda future: self._news.set())
        return pack

    def cancel(self, worker: str, pack: str, trial: int) -> None:
        self._cancellations.put((worker, pack, trial))

    def forget(self, pack: str) -> None:
        self._undelivered.pop(pack, None)
        self._futures.pop(pack).release()

    def close(self) -> None:
        self._closing.set()
        self._news.set()
        for pack in list(self._futures):
            self.forget(pack)
        self._watcher.join(_CLOSE_SECONDS)

    def _replace_fetcher(self) -> None:
        """Dask waits for ever for a result that died with its worker, and all its callbacks share a thread.

        So results are fetched by a thread of ours, which is given up whenever a worker leaves.
        """
        self._fetcher = threading.Thread(target=self._fetch, daemon=True)
        self._fetcher.start()

    def _fetch(self) -> None:
        while self._fetcher is threading.current_thread() and not self._closing.is_set():
            undelivered = self._undelivered.copy().items()
            ready = {
                pack: each for pack, (worker, each) in undelivered if worker in self._workers and each.done()
            }
            if ready and self._client.status == "running":
                self._deliver(ready)
            else:
                self._news.wait(_WATCH_SECONDS)
                self._news.clear()

    def _deliver(self, ready: dict[str, Future]) -> None:
        """In one round trip."""
        try:
            outcomes = self._client.gather(ready)
        except Exception:
            outcomes = {pack: _outcome(each) for pack, each in ready.items()}
        if self._client.status == "running":  # Otherwise the watcher reports that the scheduler is lost.
            for pack, outcome in outcomes.items():
                self._undelivered.pop(pack, None)
                self.messages.put(Delivered(pack, outcome))

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                self._take_roll()
                self._pass_on_cancellations()
                self._closing.wait(_WATCH_SECONDS)
        except Exception as error:
            self.messages.put(self._explained(error))
        with suppress(Exception):  # The clean-up plugin is there for a scheduler that cannot be reached.
            self._withdraw()
        if self._owns_client:
            self._client.close()

    def _take_roll(self) -> None:
        if self._client.status != "running":
            raise self._scheduler_lost()
        threads = self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
        for worker in self._workers.keys() - threads.keys():
            self._workers.pop(worker).release()
            self.messages.put(Left(worker))
            self._replace_fetcher()
        for worker in self._with_our_version([each for each in threads if each not in self._workers]):
            self._install()
            loading = self._client.submit(dask_remote.load, self._search, workers=[worker], pure=False)
            self._workers[worker] = loading
            loading.add_done_callback(partial(self._announce, Joined(worker, threads[worker])))

    def _with_our_version(self, workers: list[str]) -> list[str]:
        def version() -> str:  # Nested, so that it travels as code and runs where fleetfit is missing.
            try:
                return f"fleetfit {__import__('fleetfit').__version__}"
            except ImportError:
                return "no fleetfit"

        answers = self._client.run(version, workers=workers, on_error="ignore") if workers else {}
        for worker, found in answers.items():
            if found != f"fleetfit {__version__}":
                raise FleetfitError(
                    f"The Dask worker at {worker} has {found}, and this process has fleetfit {__version__}. "
                    "Install the same version everywhere."
                )
        return list(answers)

    def _install(self) -> None:
        plugin, self._plugin = self._plugin, None
        if plugin is not None:
            self._client.register_plugin(CleanupPlugin(self._search, self._client.id), name=self._search)
            with suppress(OSError):  # A worker died meanwhile. The others have the plugin.
                self._client.register_plugin(plugin, name=self._search)

    def _announce(self, joined: Joined, loading: Future) -> None:
        if loading.status == "finished":
            self.messages.put(joined)
        elif loading.status == "error":
            error = loading.exception()
            cause = f"{type(error).__name__}: {error}"
            message = f"The Dask worker at {joined.worker} cannot load the estimator or the data ({cause})."
            self.messages.put(FleetfitError(message))

    def _pass_on_cancellations(self) -> None:
        due = [self._cancellations.get() for _ in range(self._cancellations.qsize())]
        if workers := list({worker for worker, _, _ in due} & self._workers.keys()):
            pairs = [(pack, trial) for _, pack, trial in due]
            self._client.run(dask_remote.cancel, self._search, pairs, workers=workers, on_error="ignore")

    def _withdraw(self) -> None:
        for loading in self._workers.values():
            loading.release()
        if self._plugin is None and self._client.status == "running":
            self._client.unregister_worker_plugin(self._search)
            self._client.unregister_scheduler_plugin(self._search)

    def _explained(self, error: Exception) -> FleetfitError:
        if isinstance(error, FleetfitError):
            return error
        if isinstance(error, OSError) or self._client.status != "running":
            return self._scheduler_lost()
        return FleetfitError(
            f"The Dask cluster at {self.address} cannot run the search ({type(error).__name__}: {error}). "
            f"Its scheduler and workers all need fleetfit {__version__}."
        )

    def _scheduler_lost(self) -> FleetfitError:
        return FleetfitError(
            f"Lost the Dask scheduler at {self.address}. "
            "A run with a folder keeps its finished trials: repeat the call to resume it."
        )


def _outcome(future: Future) -> Delivery | Exception | None:
    try:
        return future.result()
    except (CancelledError, KilledWorker):
        return None
    except Exception as error:
        return error


def _pickled(evaluator: Evaluator) -> bytes:
    try:
        return cloudpickle.dumps((evaluator, sklearn.get_config()))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"The estimator or the data cannot be pickled for the cluster ({error}).") from error


def _connect(address: Any) -> Client:
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"client must be a distributed.Client or a scheduler's address, not {address!r}.")
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). `dask scheduler` prints its address."
        ) from error
