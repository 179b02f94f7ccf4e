"""Runs in each Python that a cell starts, of any version: this folder is its PYTHONPATH.

The agent's own Python gets the kernel's packages. A project's keeps to the versions that it chose.
"""

import os
import site
import sys

if os.environ.get("AGENT_REPL_PYTHON") == sys.prefix + str(sys.hexversion):
    sys.dont_write_bytecode = True
    folders = os.environ["AGENT_REPL_PYTHON_PATH"].split(os.pathsep)
    sys.path.insert(0, folders[0])
    site.addsitedir(folders[0])
    sys.path += [folder for folder in folders if folder not in sys.path]
