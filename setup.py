"""Lists the packages. pyproject.toml cannot both find them and ship gates/ and schemas/ in one."""

from setuptools import find_packages, setup

MAPPED = ["pytest_labgates.gates", "pytest_labgates.schemas"]

setup(packages=[*find_packages(include=["pytest_labgates", "pytest_labgates.*"]), *MAPPED])
