"""What differs on Debian 12's own Python, which is older than most of its series."""

import os
import subprocess
from pathlib import Path

import pytest

PYTHON = Path("/usr/bin/python3.11")
SCRIPT = """
from asyncio.sslproto import _SSLProtocolTransport
from unittest.mock import Mock
from nightfleet_core.transports import abort

protocol = Mock()
abort(_SSLProtocolTransport(None, protocol))
protocol._abort.assert_called_once()

closed = _SSLProtocolTransport(None, protocol)
closed.close()
closed.close()
abort(closed)
"""


@pytest.mark.skipif(not PYTHON.exists(), reason="the system has no Python 3.11")
def test_a_tls_connection_is_ended_whether_it_is_open_or_long_closed():
    source = {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([PYTHON, "-c", SCRIPT], env=os.environ | source, check=True)
