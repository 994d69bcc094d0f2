"""Updates a first layer whose inputs are nearly all zero, such as one for a column with thousands of levels.

An optimizer moves a weight even when its gradient is zero, so each step would stream the whole layer through
memory. Instead the layer is cut into *bands* of a few inputs, and a band that a batch does not touch falls
behind. It takes the steps that it missed, while in the cache, when it is next needed or when all bands are
*settled*. The arithmetic is the same as if it had kept up.
"""

from fleetfit.engines.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel
from fleetfit.engines.nets.cpu.memory import (
    CACHE_LINE,
    as_ints,
    doubles_at,
    floats_at,
    prefetch,
    shift,
    store,
)
from fleetfit.engines.nets.cpu.optimizing import optimize, step_factors
from fleetfit.engines.nets.cpu.products import panel_offset, panel_width, vectors_in
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, PANEL
from fleetfit.engines.nets.cpu.tiles import scatter_row
from fleetfit.engines.nets.formulas.primitives import Value

MAX_STEPS_BEHIND = 64
# Of a band in one panel: enough for the optimizer to work on while its divisions finish.
BAND_FLOATS = 16 * LANES
_NO_ENTRY = -1


def book_floats(bands: int, staged_entries: int) -> int:
    return 8 * MAX_STEPS_BEHIND + 2 * bands + 2 * staged_entries


@inline
def _books(net: Value) -> tuple[Value, Value, Value, Value]:
    """The factors of each step since the last settling, and how many of those steps each band has taken.

    Then each band's staged entries, as a chain: its first entry, and each entry's successor and row.
    """
    factors = doubles_at(net.workspace + 4 * net.books)
    taken = as_ints(shift(floats_at(net.workspace), net.books + 8 * MAX_STEPS_BEHIND))
    return factors, taken, shift(taken, net.bands), shift(taken, 2 * net.bands)


@inline
def _share_of_bands(net: Value, job: Value, thread: int) -> tuple[int, int]:
    return net.bands * thread // job.team, net.bands * (thread + 1) // job.team


@kernel
def open_books(net: Value) -> None:
    _, taken, firsts, _ = _books(net)
    for band in range(net.bands):
        keep_rolled()
        taken[band], firsts[band] = 0, _NO_ENTRY


@inline
def record_step(net: Value, job: Value, must_settle: bool) -> None:
    """Numbers this step among the open ones. If it leaves `open_steps` at 0, it settles all bands."""
    factors = shift(_books(net)[0], 4 * job.open_steps)
    factors[0], factors[1], factors[2], factors[3] = step_factors(job)
    job.step_number = job.open_steps
    job.open_steps = 0 if must_settle or job.open_steps + 1 == MAX_STEPS_BEHIND else job.open_steps + 1


@kernel
def catch_up(net: Value, job: Value, scratch: Value, batch: int, thread: int) -> None:
    """Chains the staged entries, in order of row, and brings the bands that have any up to date."""
    keep_apart()
    space, stride = floats_at(net.workspace), layer_at(net.layers, 0).source_stride
    columns, lengths = as_ints(shift(space, net.staged_columns)), as_ints(shift(space, net.staged_lengths))
    (_, _, firsts, chain), (low, high) = _books(net), _share_of_bands(net, job, thread)
    for row in range(batch - 1, -1, -1):
        for entry in range(row * stride, row * stride + lengths[row]):
            keep_rolled()
            band = columns[entry] >> net.band_bits
            if low <= band < high:
                chain[2 * entry], chain[2 * entry + 1], firsts[band] = firsts[band], row, entry
    _clear(scratch)
    for band in range(low, high):
        if firsts[band] != _NO_ENTRY:
            _take_missed_steps(net, job, scratch, band, job.step_number)


@kernel
def update_bands(net: Value, job: Value, scratch: Value, thread: int) -> None:
    keep_apart()
    (_, taken, firsts, _), (low, high) = _books(net), _share_of_bands(net, job, thread)
    _clear(scratch)
    for band in range(low, high):
        if firsts[band] != _NO_ENTRY:
            following = band + 1
            while following < high - 1 and firsts[following] == _NO_ENTRY:
                following += 1
            _take_step(net, job, shift(scratch, BAND_FLOATS + LANES), band, following - band)
            taken[band], firsts[band] = job.step_number + 1, _NO_ENTRY
        if job.open_steps == 0:
            _take_missed_steps(net, job, scratch, band, job.step_number + 1)
            taken[band] = 0


@inline
def _clear(gradient: Value) -> None:
    for offset in range(0, BAND_FLOATS, LANES):
        store(gradient, offset, 0.0)


@inline
def _band_in_panel(net: Value, job: Value, band: int, column: int) -> tuple[Value, int]:
    """Its weights, and how many they are."""
    layer, first = layer_at(net.layers, 0), band << net.band_bits
    width, rows = panel_width(layer.outputs, column), min(1 << net.band_bits, layer.inputs + 1 - first)
    weights = shift(floats_at(job.weights), panel_offset(layer, column) + first * width)
    return weights, vectors_in(rows * width) * LANES


@inline
def _take_missed_steps(net: Value, job: Value, zeros: Value, band: int, until: int) -> None:
    factors, taken, _, _ = _books(net)
    for column in range(0, layer_at(net.layers, 0).outputs, PANEL):
        weights, count = _band_in_panel(net, job, band, column)
        for i in range(4 * taken[band], 4 * until, 4):
            optimize(job, (factors[i], factors[i + 1], factors[i + 2], factors[i + 3]), weights, zeros, count)


@inline
def _take_step(net: Value, job: Value, gradient: Value, band: int, gap: int) -> None:
    """Meanwhile it fetches the band that is `gap` further on, with its optimizer's state."""
    layer, space, (_, _, firsts, chain) = layer_at(net.layers, 0), floats_at(net.workspace), _books(net)
    values, columns = shift(space, layer.source), as_ints(shift(space, net.staged_columns))
    for column in range(0, layer.outputs, PANEL):
        entry, width, first = firsts[band], panel_width(layer.outputs, column), band << net.band_bits
        weights, count = _band_in_panel(net, job, band, column)
        upcoming = job.weights + 4 * (panel_offset(layer, column) + ((band + gap) << net.band_bits) * width)
        for address in range(upcoming, upcoming + 4 * count, CACHE_LINE):
            keep_rolled()
            for plane in range(3):
                prefetch(address + 4 * plane * job.plane)
        _clear(gradient)
        while entry != _NO_ENTRY:
            deltas = shift(space, layer.deltas + chain[2 * entry + 1] * layer.stride + column)
            scatter_row(gradient, first, shift(values, entry), shift(columns, entry), 1, deltas, width)
            entry = chain[2 * entry]
        optimize(job, step_factors(job), weights, gradient, count)
