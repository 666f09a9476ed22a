"""Interrupting a process that runs a sim."""

import signal
import time


def assert_survives_ctrl_c(process, times):
    """Each time that the process prints `started`, it is interrupted, and must then print `True`."""
    try:
        for _ in range(times):
            assert process.stdout.readline() == "started\n", process.stderr.read()
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            signal.alarm(60)
            assert process.stdout.readline() == "True\n"
    finally:
        signal.alarm(0)
        process.kill()
