"""Printing, summarising, comparing and saving views, against NumPy. None needs a GPU.

The probe takes each view as a pair of an array and the name of a dtype. For a dtype
that NumPy lacks, the array has the bits as unsigned integers.
"""

import locale
import math
import shutil
import subprocess
import zlib
from fractions import Fraction

import numpy as np
import probe
import pytest

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
LACKED = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
REAL = ["bool", *INTEGERS, *FLOATS, *LACKED]
PIECE = 1 << 20

needs_recent_printing = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.3.0",
    reason="NumPy before 2.3 switches to scientific notation elsewhere",
)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def values_of(array, name):
    """The array that NumPy is asked about: float32 for a dtype that it lacks."""
    if name == "bfloat16":
        return np.array(array.astype("uint32") << 16, "uint32").view("float32")
    if name == "float8_e5m2":
        halves = np.array(array.astype("uint16") << 8, "uint16").view("float16")
        return halves.astype("float32")
    if name == "float8_e4m3fn":
        bits = np.arange(128)
        exponent, mantissa = bits >> 3, bits & 7
        table = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
        table[127] = np.nan
        return np.asarray(np.concatenate([table, -table]).astype("float32")[array])
    return array


def random_bits(rng, dtype, count):
    size = count * np.dtype(dtype).itemsize
    return rng.integers(256, size=size, dtype="uint8").view(dtype)


def random_floats(rng, name, count):
    """Values of one of several kinds, which between them reach each rule of print."""
    scale = 10.0 ** rng.integers(-6, 10)
    signs = rng.choice([-1, 1] if rng.random() < 0.5 else [1], count)
    kinds = [
        lambda: random_bits(rng, name, count),
        lambda: rng.normal(size=count),
        lambda: rng.uniform(1, 10, count) * scale,
        lambda: rng.uniform(1, 90, count).round(rng.integers(4)) * scale,
        lambda: rng.integers(0, 1200, count) / 2.0 ** rng.integers(12),
        lambda: 2.0 ** (rng.integers(-30, 30) + rng.integers(9, size=count)),
        lambda: 10.0 ** rng.integers(-120, 120, count),
        lambda: scale * (1 - 10.0 ** -rng.uniform(2, 17, count)),
        lambda: scale * rng.choice([1, 999.9, 1000, 1000.00001, 1000.3], count),
    ]
    values = (pick(rng, kinds)() * signs).astype(name)
    for special in (np.nan, np.inf, -np.inf, 0.0, -0.0):
        if rng.random() < 0.15:
            values[rng.random(count) < pick(rng, [0.1, 0.5, 1])] = special
    return values


def random_elements(rng, name, count):
    if name in FLOATS:
        return random_floats(rng, name, count)
    if name == "bool":
        return rng.random(count) < pick(rng, [0, 0.5, 1])
    if name.startswith("complex"):
        return random_bits(rng, name, count)
    bits = random_bits(rng, LACKED.get(name, name), count)
    return bits if name in LACKED else bits >> int(rng.integers(8 * bits.itemsize))


def random_shape(rng):
    rank = pick(rng, [0, 1, 1, 1, 2, 2, 3, 4, 5, 30, 64])
    extents = [1, 2, 3, 5, 6, 7, 8, 13, 40, 143, 1000, 1001]
    shape = [1] * rank
    for axis in rng.permutation(rank)[:6]:
        extent = 0 if rng.random() < 0.02 else pick(rng, extents)
        if math.prod(max(each, 1) for each in shape) * extent <= 10000:
            shape[axis] = extent
    return tuple(shape)


def random_array(rng, name, shape):
    """It is dense, or has strides that may be negative, zero or overlapping."""
    if rng.random() < 0.4 or 0 in shape:
        order = pick(rng, ["C", "F"])
        return random_elements(rng, name, math.prod(shape)).reshape(shape, order=order)
    strides = [int(stride) for stride in rng.integers(-9, 10, len(shape))]
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, shape)]
    memory = random_elements(rng, name, sum(map(abs, reaches)) + 1)
    start = -sum(reach for reach in reaches if reach < 0)
    in_bytes = [stride * memory.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(memory[start:], shape, in_bytes)


def random_arrays(rng, name, count):
    return (random_array(rng, name, random_shape(rng)) for _ in range(count))


def long_arrays(rng):
    """Each has several pieces, which are cut along a different axis."""
    memory = rng.normal(size=2 * PIECE + 77).astype("float32")
    yield memory
    yield memory[: 1500 * 1301].reshape(1500, 1301).T[::-1]
    yield np.broadcast_to(memory[: PIECE + 5], (2, 1, PIECE + 5))
    yield memory[: 2 * 3 * 349530].reshape(2, 3, 349530)[:, ::-1]


# ---- Printing ----


def check_print(capfd, array, name):
    probe.print_values((array, name))
    assert capfd.readouterr().out == f"{values_of(array, name)!s}\n"


@needs_recent_printing
@pytest.mark.parametrize("name", REAL)
def test_print_is_numpys(capfd, rng, name):
    for array in random_arrays(rng, name, 400 if name in FLOATS else 60):
        check_print(capfd, array, name)


@needs_recent_printing
@pytest.mark.parametrize("name", FLOATS)
def test_print_finds_the_digits_beside_powers_of_two_and_ten(capfd, name):
    info = np.finfo(name)
    twos = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))
    tens = np.array([float(f"1e{power}") for power in range(-45, 40)])
    for power in np.concatenate([twos, tens, [info.max]]).astype(name):
        for value in (power, np.nextafter(power, 0), np.nextafter(power, info.max)):
            check_print(capfd, np.array(value), name)
            check_print(capfd, np.array([value]), name)
        check_print(capfd, np.array([power, 1.2345e-5], name), name)


@needs_recent_printing
def test_print_knows_every_float16(capfd):
    for row in np.arange(1 << 15, dtype="uint16").view("float16").reshape(-1, 16):
        check_print(capfd, row, "float16")


def test_print_abridges_a_view_too_large_to_read(capfd):
    huge = np.broadcast_to(np.arange(9, dtype="int8"), (10**8, 10**8, 9))
    check_print(capfd, huge, "int8")


def test_print_ignores_a_decimal_comma(capfd, tmp_path, monkeypatch):
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE"]
    if not shutil.which("localedef") or subprocess.call(command):
        pytest.skip("localedef cannot make de_DE")
    capfd.readouterr()
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "de_DE")
    try:
        assert locale.localeconv()["decimal_point"] == ","
        for values in (0.1, [1.5, 0.1], [1.25e-9, 3.0]):
            check_print(capfd, np.array(values), "float64")
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


# ---- Statistics ----


def check_stats(array, name):
    values = values_of(array, name).astype("float64").ravel()
    finite = values[np.isfinite(values)]
    least, greatest, mean, nans, infinities = probe.get_stats((array, name))
    assert (nans, infinities) == (np.isnan(values).sum(), np.isinf(values).sum())
    if not finite.size:
        assert np.isnan([least, greatest, mean]).all()
        return
    assert (least, greatest) == (finite.min(), finite.max())
    assert least <= mean <= greatest
    wide = finite.astype("longdouble")
    assert abs(mean - wide.mean()) <= 1e-14 * abs(wide).mean() + 5e-324


@pytest.mark.parametrize("name", REAL)
def test_stats_are_numpys(rng, name):
    for array in random_arrays(rng, name, 100):
        check_stats(array, name)


def test_stats_cover_every_piece(rng):
    for array in long_arrays(rng):
        check_stats(array, "float32")


@pytest.mark.parametrize(
    "row", [[0.1, 0.7], [1.7e308, 1.1e308], [-1.7e308, 1.0], [5e-324, 15e-324]]
)
def test_the_mean_neither_drifts_nor_overflows(row):
    array = np.broadcast_to(np.array(row), (2 * PIECE, 2))
    exact = float(sum(map(Fraction, row)) / 2)
    assert probe.get_stats((array, "float64"))[2] == pytest.approx(exact, 1e-14, 0)


# ---- Comparing ----


def expected_comparison(got, wanted, relative, absolute):
    got, wanted = got.ravel(), wanted.ravel()
    if got.dtype.kind in "iu" and wanted.dtype.kind in "iu":
        distance = abs(got.astype(object) - wanted.astype(object)).astype("float64")
        differs = distance > absolute + relative * abs(wanted.astype("float64"))
    else:
        got, wanted = got.astype("float64"), wanted.astype("float64")
        distance = abs(got - wanted)
        differs = ~np.isclose(got, wanted, relative, absolute)
    # A NaN is the greatest for argmax too.
    worst = np.argmax(np.where(differs, distance, -1)) if differs.any() else 0
    return differs.sum(), worst


def check_comparison(got, wanted, relative, absolute):
    expected = expected_comparison(
        values_of(*got), values_of(*wanted), relative, absolute
    )
    assert probe.compare(got, wanted, relative, absolute) == expected


@pytest.mark.parametrize("name", REAL)
def test_compare_is_isclose(rng, name):
    for array in random_arrays(rng, name, 100):
        other = pick(rng, REAL)
        noise = 1 + rng.normal(size=array.shape) * 10.0 ** -rng.integers(9)
        near = np.asarray(values_of(array, name) * noise, "float64")
        tolerances = pick(rng, [0, 1e-5, 0.01, 2]), pick(rng, [0, 1e-8, 1, 1000])
        check_comparison((array, name), (array, name), *tolerances)
        check_comparison((array, name), (near, "float64"), *tolerances)
        unrelated = random_array(rng, other, array.shape)
        check_comparison((unrelated, other), (array, name), *tolerances)


@pytest.mark.filterwarnings("ignore:One of rtol or atol is not valid")
@pytest.mark.parametrize("tolerances", [(0, 0), (1, 0), (np.inf, 0), (0, np.inf)])
def test_compare_treats_special_values_as_isclose_does(tolerances):
    specials = [0.0, -0.0, 5e-324, 1.0, 1.7e308, -1.7e308, np.inf, -np.inf, np.nan]
    for got in map(np.array, specials):
        for wanted in map(np.array, specials):
            check_comparison((got, "float64"), (wanted, "float64"), *tolerances)


def test_compare_finds_the_worst_in_any_piece(rng):
    for array in long_arrays(rng):
        changed = array.astype("float64", order="C")
        places = rng.choice(array.size, 9, replace=False)
        changed.ravel()[places] += np.arange(1, 10)
        result = probe.compare((array, "float32"), (changed, "float64"), 0, 0)
        assert result == (9, places[-1])


# ---- Saving ----


def check_save(path, array, name):
    probe.save_npy((array, name), str(path))
    loaded, expected = np.load(path), values_of(array, name)
    assert (loaded.dtype, loaded.shape) == (expected.dtype, expected.shape)
    assert loaded.flags.c_contiguous
    assert (path.stat().st_size - loaded.nbytes) % 64 == 0
    if name in LACKED:
        assert np.array_equal(loaded.ravel(), expected.ravel(), equal_nan=True)
    else:
        assert loaded.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", [*REAL, "complex64", "complex128"])
def test_numpy_loads_what_was_saved(tmp_path, rng, name):
    for array in random_arrays(rng, name, 50):
        check_save(tmp_path / "größe 100%s.npy", array, name)


def test_every_piece_is_saved(tmp_path, rng):
    for array in long_arrays(rng):
        check_save(tmp_path / "long.npy", array, "float32")
    check_save(tmp_path / "long.npy", random_bits(rng, "uint16", PIECE + 9), "bfloat16")
