import subprocess
import sys

PROGRAM = """
import sys
from detmon.jobs import imports

imports.shorten_imports()
import detmon.jobs.batch

assert not {"numpy.f2py.rules", "httplib2.auth"} & set(sys.modules)

import numpy
from apache_beam.internal.http_client import get_new_http

assert numpy.f2py.get_include() == sys.modules["numpy.f2py"].get_include()
print(type(get_new_http()).__name__)
"""


def test_deferred_modules_stay_unread_until_used_and_then_work():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "Http\n", done.stderr
