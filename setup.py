"""Builds the extensions; everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildOnAllCores(build_ext):
    """setuptools compiles the files of one extension one after another."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
                made = pool.map(lambda source: compile_in_turn([source], **options), sources)
                return [path for (path,) in made]

        self.compiler.compile = compile_at_once
        super().build_extensions()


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
    cmdclass={"build_ext": BuildOnAllCores},
    ext_modules=[
        extension("sdbs._core", ["core", "binding"], libraries=["m"]),
        # Without libjpeg-turbo's headers this one is left out, and Pillow decodes instead.
        extension(
            "sdbs._jpeg",
            ["jpeg"],
            libraries=["jpeg"],
            optional=not os.environ.get("SDBS_REQUIRE_JPEG"),
        ),
    ],
)
