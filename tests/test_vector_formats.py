"""Vectors that are not bound elementwise are converted, or refused with the converter's name."""

import jax
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj

FIRST, SECOND = np.random.default_rng(0).integers(2, size=(2, 12, 512), dtype=np.uint8)
BITS = FIRST[2] ^ SECOND[9], FIRST, SECOND
OSCILLATORS = fj.Network([fj.CouplingMatrix(np.zeros((3, 3)))])


def make_tensor(class_name, array, **attributes):
    """A stand-in for one of torch-hd's tensors, which are recognised by their class names."""
    return np.asarray(array).view(type(class_name, (np.ndarray,), attributes))


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: fj.bind(rows[0], rows[1]),
        lambda rows: fj.bind(list(rows)),
        lambda rows: fj.unbind(np.ones(8), rows[0]),
        lambda rows: fj.Codebook(list(rows)),
        lambda rows: fj.factorize(np.ones(8), {"x": tuple(rows)}),
        lambda rows: fj.factorize([[np.ones(8), rows[0]]], [np.eye(8)]),
        lambda rows: fj.decompose(list(rows), [np.eye(8)]),
        lambda rows: fj.solve(fj.FOAM(), np.ones(8), [np.eye(8)], start={0: rows[0]}),
    ],
)
def test_other_bindings_are_refused(call):
    hints = {"HRR": "from_hrr", "VTB": "no elementwise", "BSC": "from_bits", "MCR": "from_modular"}
    for kind, hint in hints.items():
        with pytest.raises(ValueError, match=f"{kind}Tensor.*{hint}"):
            call(make_tensor(f"{kind}Tensor", np.eye(8)))


def test_converters_take_their_own_tensors():
    rows = np.eye(4)
    for convert, kind in [(fj.from_hrr, "HRRTensor"), (fj.from_bits, "BSCTensor")]:
        assert np.array_equal(convert(list(make_tensor(kind, rows))), convert(rows))
    indices = list(make_tensor("MCRTensor", rows, block_size=4))
    assert np.array_equal(fj.from_modular(indices, 4), fj.from_modular(rows, 4))
    with pytest.raises(ValueError, match="block_size is 4"):
        fj.from_modular(indices, 8)
    with pytest.raises(ValueError, match="VTBTensor"):
        fj.from_hrr(make_tensor("VTBTensor", rows))


@pytest.mark.parametrize("kind", ["HRRTensor", "VTBTensor"])
def test_additive_operations_need_no_conversion(kind):
    x, y = make_tensor(kind, np.eye(2))
    assert fj.bundle(x, y).tolist() == [1, 1] and fj.similarity(fj.permute(x), y) > 0.999


@pytest.mark.parametrize("kind", ["HRR", "BSC", "MCR"])
def test_lists_of_torch_hd_tensors(kind):
    torchhd = pytest.importorskip("torchhd")
    options = {"block_size": 16} if kind == "MCR" else {}
    x, y = (torchhd.random(12, 512, kind, **options) for _ in range(2))
    convert = {"HRR": fj.from_hrr, "BSC": fj.from_bits, "MCR": lambda v: fj.from_modular(v, 16)}
    with pytest.raises(ValueError, match=f"{kind}Tensor"):
        fj.Codebook(list(x))
    query, *codebooks = map(convert[kind], (x[2].bind(y[9]), list(x), y))
    assert fj.factorize(query, codebooks).indices.tolist() == [2, 9]


@given(st.integers(0, 2**31), st.sampled_from([bool, np.uint8, np.uint64, np.float32]))
def test_binding_converted_bits_is_xor(seed, dtype):
    x, y = np.random.default_rng(seed).integers(2, size=(2, 3, 21))
    product = fj.bind(fj.from_bits(x.astype(dtype)), fj.from_bits(y.astype(dtype)))
    assert np.array_equal(product, (-1) ** (x ^ y)) and np.array_equal(fj.to_bits(product), x ^ y)
    packed = fj.to_bits(product, packed=True)
    assert np.array_equal(packed, np.packbits(x ^ y, -1))
    assert np.array_equal(fj.from_bits(packed, packed=True, length=21), product)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u8", "i8"])
def test_packed_integers_of_any_width(dtype):
    packed = np.packbits(FIRST, -1).view(f">{dtype}").astype(dtype)
    assert np.array_equal(fj.Codebook.from_bits(packed, packed=True).vectors, 1 - 2.0 * FIRST)
    if packed.itemsize < 8:
        round_trip = jax.jit(lambda integers: fj.to_bits(fj.from_bits(integers, packed=True)))
        assert np.array_equal(round_trip(packed), FIRST)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fj.from_bits(np.packbits(FIRST)), "0 and 1, not .*packed=True"),
        (lambda: fj.from_bits([1, -1]), "0 and 1, not -1"),
        (lambda: fj.from_bits([200, 7], packed=True), "Expected uint8"),
        (lambda: fj.from_bits(np.ones(2), packed=True), "integer vectors, not float64"),
        (lambda: fj.from_bits(np.uint8([1, 2]), packed=True, length=8), "from 9 to 16"),
        (lambda: fj.from_bits([1, 0], length=2), "needs packed=True"),
        (lambda: fj.to_hrr(np.ones(5), 8, real=False), "length 8 does not match 5"),
        (lambda: fj.from_block_code([1j, 0], 2), "must be real"),
    ],
)
def test_converters_refuse_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
@pytest.mark.parametrize("run", [fj.factorize, fj.decompose, lambda x, y: fj.bind(x, y[0])])
def test_wrapped_signs_are_refused(run, dtype):
    wrapped, signs = 1 - 2 * FIRST.astype(dtype), 1 - 2.0 * FIRST
    for query, codebook in [(wrapped[0], signs), (signs[0], wrapped)]:
        with pytest.raises(ValueError, match=f"wraps to {np.iinfo(dtype).max}.*from_bits"):
            run(query, [codebook])


@pytest.mark.parametrize("run", [fj.factorize, fj.decompose])
@pytest.mark.parametrize(
    "convert, hint",
    [(np.asarray, "XOR.*from_bits"), (lambda bits: np.packbits(bits, -1), "packed=True")],
)
def test_unconverted_bits_get_one_hint(run, convert, hint):
    query, *codebooks = map(convert, BITS)
    with pytest.warns(UserWarning, match=hint) as caught:
        run(query, codebooks)
    assert [warning.filename for warning in caught] == [__file__]


@given(st.integers(0, 2**31), st.sampled_from([2, 7, 8]))
def test_binding_complex_spectra_is_circular_convolution(seed, length):
    x, y = ref.words(seed, 2, length)
    expected = sum(x[shift] * np.roll(y, shift) for shift in range(length))
    product = fj.bind(fj.from_hrr(x), fj.from_hrr(y))
    np.testing.assert_allclose(fj.to_hrr(product, length, real=False), expected, atol=1e-5)


@pytest.mark.parametrize("angles", [[0.5, 2.2, 4.0], [0, np.pi, 0], [0, 0, 0], [0, 0.8, 0]])
def test_angles_as_a_start_are_refused(angles):
    codebook = ref.words(0, 2, 3)
    for call in (
        lambda: fj.solve(OSCILLATORS, None, None, start=[angles]),
        lambda: fj.solve(fj.FOAM(), codebook[0], [codebook], start=[angles]),
        lambda: fj.factorize(codebook[0], [codebook], model=fj.FOAM(), start={0: angles}),
    ):
        with pytest.raises(ValueError, match=r"start\[0\].*from_phases"):
            call()


@pytest.mark.parametrize(
    "start, codebooks",
    [
        ([1, -1, 1], None),
        ([0.1, -0.1, 0.1], [ref.words(0, 2, 3)]),
        ([0.5, -2.2, 4 + 0j], None),
        ([0.5, -2.2, 4], [np.eye(3)]),
        ([0.5, -2.2, 4], [np.eye(3) + 0j]),
    ],
)
def test_real_starts_that_are_vectors_are_accepted(start, codebooks):
    (vector,) = fj.solve(OSCILLATORS, None, codebooks, max_steps=0, start=[start]).vectors
    assert np.sign(vector.real).tolist() == [1, -1, 1]
