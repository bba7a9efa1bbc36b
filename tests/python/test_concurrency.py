"""Threads, processes, and ending a run early."""

import multiprocessing
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tessera
from models import SCALER, SPINNER, serialised
from numpy.testing import assert_array_equal

# Minutes of work, so a test that fails to end it shows.
ENDLESS = {"rounds": 900_000, "x": np.eye(256, dtype=np.float32)}


def check_spinner(session):
    assert session.run(None, {**ENDLESS, "rounds": 1})[0][0, 0] == pytest.approx(np.tanh(1))


def test_many_threads_share_a_session():
    session = tessera.InferenceSession(serialised(SCALER), threads=2)

    def serve(request):
        x = np.full((1 + 997 * (request % 7), 2), request, np.float32)
        assert_array_equal(session.run(None, {"x": x})[0], x * [2, 3])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(400)))


def test_a_long_run_holds_up_no_other_and_can_be_terminated():
    session, options, answers = tessera.InferenceSession(serialised(SPINNER)), tessera.RunOptions(), queue.Queue()
    session.run_async(None, ENDLESS, lambda results, _, message: answers.put(message), None, options)
    with pytest.raises(queue.Empty):
        answers.get(timeout=0.2)
    check_spinner(session)
    assert answers.empty()
    options.terminate = True
    assert "cancelled" in answers.get(timeout=30)
    with pytest.raises(tessera.Error, match="cancelled"):
        session.run(None, ENDLESS, options)


@pytest.mark.parametrize("options", [{}, {"device": "mk2", "tiles": 16}])
def test_ctrl_c_interrupts_a_run(options):
    session = tessera.InferenceSession(serialised(SPINNER), **options)
    check_spinner(session)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, ENDLESS)
    signal.signal(signal.SIGINT, previous)
    check_spinner(session)


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def test_a_child_process_runs_its_parents_session():
    session = tessera.InferenceSession(serialised(SPINNER), threads=2)
    check_spinner(session)
    assert in_child(lambda: check_spinner(session)) == 0
    check_spinner(session)


def test_forking_while_another_thread_runs():
    session, done = tessera.InferenceSession(serialised(SPINNER), threads=2), threading.Event()

    def serve():
        while not done.is_set():
            session.run(None, {**ENDLESS, "rounds": 2000}, tessera.RunOptions())

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        statuses = [in_child(lambda: check_spinner(session)) for _ in range(3)]
        done.set()
        serving.result()
    assert statuses == [0, 0, 0]
