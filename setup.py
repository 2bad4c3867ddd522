"""Build the C core against Python's stable ABI."""

from setuptools import setup

setup(
    cffi_modules=["native_build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
