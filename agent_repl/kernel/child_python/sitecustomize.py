"""Runs in each Python that a cell starts, of any version: this folder is its PYTHONPATH.

The agent's own Python gets the kernel's packages. A project's keeps to the versions that it chose.
"""

# Python 2 has no annotations.
# mypy: allow-untyped-defs, allow-untyped-calls

import os
import site
import sys


class _CertifiTrustsTheGate:
    """An import finder. Clients that take certifi's file would not look at SSL_CERT_FILE."""

    def find_spec(self, name, path=None, target=None):
        if name != "certifi.core" or "SSL_CERT_FILE" not in os.environ:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute, authority = spec.loader.exec_module, os.environ["SSL_CERT_FILE"]

            def execute_and_patch(module):
                execute(module)
                module.where = lambda: authority

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _cache_refused_bytecode(folder):
    """Bytecode that cannot be saved beside its source, as in `.venv`, goes to this folder.

    `sys.pycache_prefix` would also have Python ignore the bytecode that is there already.
    """
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    read, write = loader.get_data, loader.set_data
    stat, access = os.stat, os.access  # a project's tests may replace these

    def in_cache(self, path):
        # An upgrade does not clear this folder, and Python checks only size and whole seconds.
        return folder + path + "." + str(stat(self.path).st_mtime_ns)

    def is_missing(self, path):
        is_bytecode = isinstance(path, str) and path.startswith("/") and path.endswith(".pyc")
        return is_bytecode and not access(path, os.F_OK) and access(self.path, os.F_OK)

    def get_data(self, path):
        try:
            return read(self, path)
        except FileNotFoundError:
            if not is_missing(self, path):
                raise
        return read(self, in_cache(self, path))

    def set_data(self, path, data, **options):
        write(self, path, data, **options)  # it fails in silence
        if is_missing(self, path):
            write(self, in_cache(self, path), data, **options)

    loader.get_data, loader.set_data = get_data, set_data


sys.meta_path.insert(0, _CertifiTrustsTheGate())

if os.environ.get("AGENT_REPL_PYTHON") == sys.prefix + str(sys.hexversion):
    sys.dont_write_bytecode = True
    folders = os.environ["AGENT_REPL_PYTHON_PATH"].split(os.pathsep)
    sys.path.insert(0, folders[0])
    site.addsitedir(folders[0])
    sys.path += [folder for folder in folders if folder not in sys.path]
    # An editable install puts the agent's clone on the path. pip stops at what it cannot list.
    clone = __file__.rsplit(os.sep, 4)[0]
    try:
        os.listdir(clone)
    except PermissionError:
        sys.path[:] = [folder for folder in sys.path if folder != clone]
elif "AGENT_REPL_BYTECODE" in os.environ and "_frozen_importlib_external" in sys.modules:
    _cache_refused_bytecode(os.environ["AGENT_REPL_BYTECODE"])
