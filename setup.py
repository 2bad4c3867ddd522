"""Build the C core against Python's stable ABI, which a free-threaded Python does not have."""

import sysconfig

from setuptools import setup

is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
setup(
    cffi_modules=["native_build.py:builder"],
    options={} if is_free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
