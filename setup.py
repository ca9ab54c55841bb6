"""The metadata is in pyproject.toml. The C sources are data: they compile on first use."""

from setuptools import setup

setup()
