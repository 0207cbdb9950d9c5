"""What users stored under random streams 1 opens, and gives the same values. Never edit a fixture."""

import json
import pickle
from pathlib import Path

import pytest

import samebits as sb
from samebits.torch.data import Sampler

STATE = json.loads((Path(__file__).parent / "stored/sampler-1.json").read_text())
REST = {2: [3, 4], 3: [6, 4, 3, 9], 4: [8, 5, 7, 2], 5: [0, 1], 6: [0, 7, 5, 2], 7: [6, 3, 9, 1], 8: [4, 8]}


def resumed(state=STATE, **options):
    sampler = Sampler(10, 4, seed=2024, epochs=3, **options)
    sampler.load_state_dict(state)
    return {batch.step: batch.ids for batch in sampler}


def test_a_stored_sampler_carries_on():
    assert resumed() == REST


def test_it_carries_on_at_another_world_size():
    shares = [resumed(rank=rank, world_size=3) for rank in range(3)]
    assert {step: [row for share in shares for row in share[step]] for step in REST} == REST


@pytest.mark.parametrize("field", sorted(set(STATE) - {"next_step"}))
def test_every_field_is_read(field):
    with pytest.raises(ValueError, match="saved sampler"):
        resumed(STATE | {field: STATE[field] + 1})


def test_the_same_place_is_written_the_same_way():
    assert json.dumps(Sampler(10, 4, seed=2024, epochs=3).state_dict(after=1)) == json.dumps(STATE)


def test_a_pickled_stream_opens():
    stored = (
        b"ccopy_reg\n_reconstructor\n(csamebits.random\nStream\nc__builtin__\nobject\nNtR(dVseed\nI2024\nsb."
    )
    assert pickle.loads(stored) == sb.random.Stream(2024)
