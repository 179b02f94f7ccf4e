"""Runs in each Python that a cell starts, of any version: this folder is its PYTHONPATH.

The agent's own Python gets the kernel's packages. A project's keeps to the versions that it chose.
"""

import os
import site
import sys


class _CertifiTrustsTheGate:
    """An import finder. Clients that take certifi's file would not look at SSL_CERT_FILE."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "certifi.core" or "SSL_CERT_FILE" not in os.environ:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute, authority = spec.loader.exec_module, os.environ["SSL_CERT_FILE"]

            def execute_and_patch(module):  # type: ignore[no-untyped-def]
                execute(module)
                module.where = lambda: authority

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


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
