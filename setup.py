"""Builds the extensions; everything else is in pyproject.toml."""

import os
from glob import glob

import numpy
from setuptools import Extension, setup


def extension(name: str, folders: list[str], **more: object) -> Extension:
    return Extension(
        name,
        sources=sorted(c for each in folders for c in glob(f"csrc/{each}/**/*.c", recursive=True)),
        depends=sorted(glob("csrc/**/*.h", recursive=True)),
        include_dirs=["csrc", numpy.get_include()],
        define_macros=[("_GNU_SOURCE", "1")],
        extra_compile_args=["-std=c11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden"],
        extra_link_args=["-pthread"],
        **more,
    )


setup(
    ext_modules=[
        extension("sdbs._core", ["core", "binding"], libraries=["m"]),
        # Without libjpeg-turbo's headers this one is left out, and Pillow decodes instead.
        extension(
            "sdbs._jpeg",
            ["jpeg"],
            libraries=["jpeg"],
            optional=not os.environ.get("SDBS_REQUIRE_JPEG"),
        ),
    ]
)
