"""The time and the peak memory of a row."""

import multiprocessing
import statistics
import time

import psutil
from harness import tree_memory

MAX_ROUNDS = 7


def time_sides(jobs, seconds_allowed):
    """Median seconds and notes by side. Sides take turns, and the first of several rounds is a warm-up."""
    seconds, notes = {side: [] for side in jobs}, {}
    deadline = time.perf_counter() + seconds_allowed
    for _ in range(1 + MAX_ROUNDS):
        for side, job in jobs.items():
            start = time.perf_counter()
            note = job()
            seconds[side].append(time.perf_counter() - start)
            if callable(note) or isinstance(note, str):
                notes[side] = note
            del note
        if time.perf_counter() > deadline:
            break
    medians = {side: statistics.median(times[1:] or times) for side, times in seconds.items()}
    return medians, {side: note() if callable(note) else note for side, note in notes.items()}


def peak_megabytes(case, data):
    """How far fleetfit's job raises the memory of a new process that holds the input, and of its children."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    child = context.Process(target=_run_when_told, args=(case, data, there))
    child.start()
    there.close()
    here.recv()
    process = psutil.Process(child.pid)
    before = peak = tree_memory(process)
    here.send("go")
    while not here.poll(0.005):
        peak = max(peak, tree_memory(process))
    here.recv()
    child.join()
    return (peak - before) / 1e6


def _run_when_told(case, data, pipe):
    from fleetfit.engines.nets.cpu.compilation import ensure_compiled

    ensure_compiled()
    job, _ = case.sides(data)["fleetfit"], data.X
    pipe.send("ready")
    pipe.recv()
    job()
    pipe.send("done")
