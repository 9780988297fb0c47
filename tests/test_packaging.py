"""sdbs as users get it: from a wheel, an sdist or a git URL, in an environment of its own."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pages
import pytest
from pictures import write_folder
from support import ROOT, require

import sdbs

pytestmark = pytest.mark.timeout(600)

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
ROUTES = ["wheel", "sdist", "git"]

# A compiler that does not optimise, and lets the routes share each object of the core. A route
# whose source or headers differ gets its own, so a file that is left out still fails the build.
COMPILER = """#!/bin/sh
for word; do
    case $last in -c) source=$word ;; -o) object=$word ;; esac
    last=$word
done
case $source in csrc/core/* | csrc/binding/*) ;; *) exec {cc} "$@" -O0 -g0 ;; esac
made="$0-$(cat "$source" $(find csrc -name '*.h' | sort) | sha1sum | cut -c -40).o"
exec 9>"$made.lock" && flock 9
[ -e "$made" ] && exec cp "$made" "$object"
{cc} "$@" -O0 -g0 && cp "$object" "$made"
"""


def run(*command, cwd, **env):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=ENVIRONMENT | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fresh_clone(folder):
    """The working tree without what git ignores, as a repository."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    settings = "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
    run("git", *settings, "commit", "--message=test", cwd=folder)
    return folder


def environment(folder):
    """It sees this one's packages, but not its .pth files, and so no editable sdbs."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The Python of each route's environment."""
    require("build.env")  # plain "build" would be found in the checkout's own folder
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    work = tmp_path_factory.mktemp("packaging")
    source = fresh_clone(work / "source")
    compiler = work / "cc"
    compiler.write_text(COMPILER.format(cc=sysconfig.get_config_var("CC")))
    compiler.chmod(0o755)
    # For the build without libjpeg-turbo, a header that fails stands in for one that is missing.
    (work / "no-jpeg").mkdir()
    (work / "no-jpeg" / "jpeglib.h").write_text("#error missing\n")
    without_jpeg = {"CPATH": str(work / "no-jpeg"), "SDBS_REQUIRE_JPEG": ""}
    build = sys.executable, "-m", "build", "--outdir", work
    run(*build, "--sdist", "--no-isolation", source, cwd=work)
    (sdist,) = work.glob("*.tar.gz")

    def install(route):
        what = sdist if route == "sdist" else f"git+{source.as_uri()}"
        if route == "wheel":
            # Isolation proves the build's requirements, and needs a package index.
            isolation = [] if os.environ.get("CI") else ["--no-isolation"]
            run(*build, "--wheel", *isolation, source, cwd=work, CC=str(compiler))
            (what,) = work.glob("*.whl")
        python = environment(work / route)
        options = "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"
        env = {"CC": str(compiler), **(without_jpeg if route == "git" else {})}
        run(python, "-m", "pip", "install", *options, what, cwd=work, **env)
        return python

    with ThreadPoolExecutor(len(ROUTES)) as pool:
        return dict(zip(ROUTES, pool.map(install, ROUTES), strict=True))


@pytest.mark.parametrize("route", ROUTES)
def test_the_readme_and_the_command_run(installed, route, tmp_path):
    python = installed[route]
    where = run(python, "-c", "import sdbs; print(sdbs.__path__[0])", cwd=tmp_path).strip()
    assert Path(where).is_relative_to(python.parent.parent)
    modules = [
        {p.relative_to(top) for p in top.rglob("*.py*") if p.suffix != ".pyc"}
        for top in (Path(where), ROOT / "sdbs")
    ]
    assert modules[0] == modules[1]
    done = pages.run(ROOT / "README.md", tmp_path, python, ENVIRONMENT)
    assert done.returncode == 0, done.stdout + done.stderr
    command = python.with_name("sdbs")
    assert run(command, "--version", cwd=tmp_path) == f"sdbs {sdbs.__version__}\n"
    assert "usage: sdbs" in run(command, "--help", cwd=tmp_path)


def test_photos_load_alike_with_and_without_libjpeg_turbo(installed, tmp_path):
    require("sdbs._jpeg")
    script = (
        "import importlib.util, sdbs; "
        "print(importlib.util.find_spec('sdbs._jpeg') is not None); "
        "photos = sdbs.from_image_folder('.').load_image('image', size=9, crop='random'); "
        "print([row['image'].tolist() for row in photos])"
    )
    write_folder(tmp_path)
    built_with, built_without = (
        run(installed[route], "-c", script, cwd=tmp_path).splitlines() for route in ("sdist", "git")
    )
    assert (built_with[0], built_without[0]) == ("True", "False")
    assert built_with[1] == built_without[1]


def test_a_type_checker_sees_every_public_name(installed, tmp_path):
    require("mypy")
    names = [*sdbs.__all__, "torch.Loader", "torch.DataLoader", "range(1).loader().stats().advice"]
    lines = [f"reveal_type(sdbs.{name})" for name in names]
    # Under --strict this comment is itself an error, unless the name is one.
    lines += ["sdbs.misspelt  # type: ignore[attr-defined]"]
    (tmp_path / "user.py").write_text("\n".join(["import sdbs", *lines]))
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*,ray.*]\nfollow_imports = skip\n")
    checker = sys.executable, "-m", "mypy", "--strict", "--python-executable", installed["wheel"]
    revealed = [
        line for line in run(*checker, "user.py", cwd=tmp_path).splitlines() if "Rev" in line
    ]
    assert len(revealed) == len(names)
    assert not [line for line in revealed if line.endswith('"Any"')]
