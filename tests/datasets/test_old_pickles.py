"""A dataset that the first release pickled cannot be loaded, and the error says why."""

import pickle

import pytest


@pytest.mark.parametrize("source", [b"sdbs._graph\nStage", b"sdbs._sources\n_SequenceStage"])
def test_an_old_pickle_names_its_cause(source):
    makes_an_instance = b"\x80\x02c" + source + b"\n)\x81."
    with pytest.raises(TypeError, match="pickled by an older sdbs"):
        pickle.loads(makes_an_instance)
