"""Tiny packages. Each is a module and a program of its name, which prints its version."""

import inspect
import io
import zipfile


def wheel(name, version, requires=(), editable_in=None):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = '{version}'\ndef main():\n    print('{name}', VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    if editable_in:
        del files[f"{name}.py"]
        files[f"{name}.pth"] = f"{editable_in}\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


_BACKEND = """
import io, os, tomllib, zipfile
{wheel}
def build_wheel(folder, *_, editable_in=None, **__):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    file = "{{name}}-{{version}}-py3-none-any.whl".format(**project)
    with open(os.path.join(folder, file), "wb") as out:
        out.write(wheel(project["name"], project["version"], project["dependencies"], editable_in))
    return file
def build_editable(folder, *_, **__):
    return build_wheel(folder, editable_in=os.getcwd())
"""


def project(name, version, *requires):
    """The files of one that builds itself, and so needs nothing from an index for that."""
    return {
        "pyproject.toml": f'[project]\nname = "{name}"\nversion = "{version}"\nrequires-python = ">=3.11"\n'
        f"dependencies = {list(requires)}\n"
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": _BACKEND.format(wheel=inspect.getsource(wheel)),
        f"{name}.py": "def main():\n    print(__file__)\n",
    }
