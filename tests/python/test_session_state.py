"""State that stays in a session between runs."""

import numpy as np
import tessera
from models import serialised
from numpy.testing import assert_array_equal

HISTORY = """history (float[n] x, float[p] past) => (float[1] total, float[q] present) {
    present = Concat<axis = 0>(past, x)
    total = ReduceSum(present)
}"""


def test_state_grows_rewinds_and_is_not_shared_with_a_clone():
    session = tessera.InferenceSession(serialised(HISTORY), state={"past": "present"}, cache_mb=1)
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert_array_equal(session.run(None, {"x": np.float32([1, 2])}), [[3]])
    assert_array_equal(session.run(None, {"x": np.float32([4])}), [[7]])
    assert_array_equal(session.clone().run(None, {"x": np.float32([4])}), [[4]])
    session.rewind_state(2)
    assert_array_equal(session.get_state("past"), [1])
    session.set_state("past", np.float32([10, 20]))
    assert_array_equal(session.run(None, {"x": np.float32([4])}), [[34]])
    session.reset_state()
    assert_array_equal(session.run(None, {"x": np.float32([4])}), [[4]])
