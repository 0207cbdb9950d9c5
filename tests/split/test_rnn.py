"""Packed sequences that remember their padding."""

import copy
import io
import pickle
import pickletools
from contextlib import nullcontext
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import samebits as sb
import samebits.torch as sbt
from samebits.torch.rnn import pack, unpack

BLOCKS = pytest.mark.parametrize("block", [sbt.invariant, nullcontext])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def masked(x, lengths):
    return x.masked_fill(torch.arange(x.shape[1])[:, None] >= torch.as_tensor(lengths)[:, None, None], 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 6), max_size=6), st.integers(0, 2), st.booleans())
def test_what_goes_in_comes_back(lengths, spare, batch_first):
    x = torch.rand(len(lengths), max(lengths, default=0) + spare, 2)
    packed = pack(x if batch_first else x.transpose(0, 1), lengths, batch_first)
    padded, found = unpack(packed)
    assert torch.equal(padded if batch_first else padded.transpose(0, 1), masked(x, lengths))
    assert found.tolist() == lengths and len(packed.data) == sum(lengths) == packed.batch_sizes.sum()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("grad", [False, True])
def test_case_e_shards_gather_to_the_unsplit_bits(kind, grad):
    layer = kind(5, 7, num_layers=2, bidirectional=True, batch_first=True)
    x, lengths = torch.randn(8, 12, 5), torch.tensor([12, 3, 9, 4, 2, 0, 0, 0])
    shards = torch.arange(8).split(3)
    with sbt.invariant(), torch.set_grad_enabled(grad):
        whole = unpack(layer(pack(x, lengths))[0])[0]
        gathered = torch.cat([unpack(layer(pack(x[i], lengths[i]))[0])[0] for i in shards])
    assert whole.shape == (8, 12, 14) and sb.digest(gathered) == sb.digest(whole)
    for row in range(5):
        torch.testing.assert_close(whole[row, : lengths[row]], layer(x[row, : lengths[row]])[0])
    stock = pad_packed_sequence(layer(pack_padded_sequence(x[3:5], lengths[3:5], True))[0], True)[0]
    assert stock.shape[1] == 4, "torch forgets the length"


@BLOCKS
@pytest.mark.parametrize("lengths", [[0, 3, 0, 5], [0, 0, 0, 0]])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_an_empty_row_keeps_its_initial_state(block, lengths, kind):
    layer = kind(2, 3, num_layers=2, bidirectional=True)
    x, h = torch.randn(4, 6, 2), torch.randn(4, 4, 3, requires_grad=True)
    empty = torch.tensor(lengths) == 0

    def last(*arguments):
        state = layer(*arguments)[1]
        return state[0] if kind is nn.LSTM else state

    def start(h):
        return (h, h * 2) if kind is nn.LSTM else h

    with block():
        final, from_zero = last(pack(x, lengths), start(h)), last(pack(x, lengths))
        final.sum().backward()
    assert torch.equal(final[:, empty], h[:, empty]) and (h.grad[:, empty] == 1).all()
    assert from_zero.shape == h.shape and not from_zero[:, empty].any()
    for row in (~empty).nonzero()[:, 0]:
        torch.testing.assert_close(final[:, row], last(x[row, : lengths[row]], start(h[:, row])))


@BLOCKS
def test_gradients_are_those_of_torchs_packing(block):
    layer, x, lengths = nn.LSTM(2, 3), torch.randn(3, 6, 2, requires_grad=True), [2, 5, 3]
    stock = pad_packed_sequence(layer(pack_padded_sequence(x, lengths, True, False))[0])[0]
    with block():
        found = torch.autograd.grad(unpack(layer(pack(x, lengths))[0])[0].square().sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad(stock.square().sum(), x))


@BLOCKS
@pytest.mark.parametrize(
    "journey",
    [
        lambda packed: pickle.loads(pickle.dumps(packed)),
        lambda packed: pickle.loads(ForkingPickler.dumps(packed)),  # as from a loader's worker
        copy.deepcopy,
        lambda packed: packed.to(torch.float64).float().cpu(),
        lambda packed: packed._replace(data=packed.data * 1),
    ],
)
def test_the_memory_survives(block, journey):
    x, lengths = torch.rand(3, 9, 2), [2, 0, 4]
    with block():
        padded, found = unpack(journey(pack(x.transpose(0, 1), lengths, batch_first=False)))
    assert torch.equal(padded.transpose(0, 1), masked(x, lengths)) and found.tolist() == lengths


def test_a_saved_sequence_names_nothing_private():
    x = torch.rand(3, 9, 2)
    torch.save(pack(x, [2, 0, 4]), file := io.BytesIO())
    needed = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file.getvalue()))
    assert set(needed) == {"torch.nn.utils.rnn.PackedSequence", "samebits.torch.rnn.load_batch_sizes"}
    with torch.serialization.safe_globals([PackedSequence, sbt.rnn.load_batch_sizes]):
        assert torch.equal(unpack(torch.load(io.BytesIO(file.getvalue())))[0], masked(x, [2, 0, 4]))


def test_format_1_is_written_and_read_and_a_newer_one_is_refused():
    stored = (
        b"csamebits.torch.rnn\nload_batch_sizes\n((dVversion\nI1\nsVsizes\n(lI2\naI1\nasVrows\nI3\n"
        b"sVlength\nI4\nsVbatch_first\nI01\nsVnested\nNstR."
    )
    assert pickletools.optimize(pickle.dumps(pack(torch.ones(3, 4), [2, 1, 0]).batch_sizes, 0)) == stored
    padded, _ = unpack(PackedSequence(torch.tensor([1, 2, 3]), pickle.loads(stored)))
    assert padded.tolist() == [[1, 3, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0]]
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        pickle.loads(stored.replace(b"version\nI1", b"version\nI2"))
    with pytest.raises(ValueError, match="not the batch sizes"):
        pickle.loads(stored.replace(b"Vrows", b"Vcows"))


@BLOCKS
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_tensors_come_back_nested(block, layout):
    layer, rows = nn.GRU(2, 3), [torch.randn(length, 2) for length in (2, 0, 5)]
    x = torch.nested.nested_tensor(rows, layout=layout)
    with block():
        output = layer(pack(x))[0]
        nested, lengths = unpack(output)
        assert unpack(output, total_length=7)[0].shape == (3, 7, 3)
    assert nested.is_nested and nested.layout == layout and lengths.tolist() == [2, 0, 5]
    torch.testing.assert_close(nested.unbind()[2], layer(rows[2])[0])


def test_the_flag_gives_torchs_own_functions_the_memory():
    layer, x, lengths = nn.LSTM(2, 3), torch.randn(3, 9, 2), [2, 4, 3]

    def padded(**options):
        return pad_packed_sequence(layer(pack_padded_sequence(x, lengths, True, False))[0], True, **options)[
            0
        ]

    with sbt.invariant():
        short = padded()
    with sbt.invariant(remember_padding=True), sbt.invariant():
        assert torch.equal(padded(), nn.functional.pad(short, (0, 0, 0, 5)))
        assert [padded(total_length=n).shape[1] for n in (4, 6, 11)] == [4, 6, 11]
        assert unpack(pack_padded_sequence(x, lengths, True, False))[0].shape == x.shape
        assert pad_packed_sequence(pack(x, [0, 1, 0]), True)[0].shape == x.shape
        with pytest.raises(ValueError, match="only 9 positions"):
            pack_padded_sequence(x, [10, 2, 1], True)
    assert short.shape[1] == padded().shape[1] == 4
    assert pad_packed_sequence(pack(x, [0, 1, 0]), True)[0].shape == (3, 1, 2)


@pytest.mark.parametrize(
    ("lengths", "error", "text"),
    [
        ([1, -2], ValueError, "row 1, -2, is negative"),
        ([1.5, 2], ValueError, "row 0, 1.5, is not a whole number"),
        (torch.tensor([1, torch.nan]), ValueError, "not a whole number"),
        ([1, 5], ValueError, "longer than the input's 4 positions"),
        ([1, 2, 3], ValueError, "2 rows"),
        ([True, False], TypeError, "integers"),
        (None, TypeError, "needs lengths"),
    ],
)
def test_bad_lengths_are_named(lengths, error, text):
    with pytest.raises(error, match=text):
        pack(torch.ones(2, 4, 1), lengths)


def test_unpack_does_not_guess():
    with pytest.raises(ValueError, match="does not know its padded length"):
        unpack(pack_padded_sequence(torch.ones(4, 1, 1), [2]))
    with pytest.raises(ValueError, match="total_length must be at least 3"):
        unpack(pack(torch.ones(1, 4), [3.0]), total_length=2)
    assert unpack(pack(torch.ones(1, 3), [1]), padding_value=-1)[0].tolist() == [[1, -1, -1]]


def test_torchs_packing_refuses_a_length_beyond_the_tensor():
    with sbt.invariant(), pytest.raises(ValueError, match="length 9"):
        pack_padded_sequence(torch.ones(2, 4, 3), [9, 2], batch_first=True)
