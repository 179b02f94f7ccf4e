"""Two kinds of contract that import-linter lacks. pyproject.toml uses them, in `make lint`."""

import sys
from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


class Listing(Contract):
    def check(self, graph, verbose):
        faults = self.faults(graph)
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault)


class Acyclic(Listing):
    """No module reaches itself by imports. The root package only re-exports, and is left out."""

    def faults(self, graph):
        modules = graph.modules - set(self.session_options["root_packages"])
        imports = {it: graph.find_modules_directly_imported_by(it) & modules for it in modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return [" -> ".join(reversed(error.args[1]))]
        return []


class OnlyImports(Listing):
    """`package` imports nothing but itself, the standard library and `libraries`."""

    package = fields.StringField()
    libraries = fields.SetField(subfield=fields.StringField())

    def faults(self, graph):
        own = {self.package, *graph.find_descendants(self.package)}
        allowed = {*own, *self.libraries, *sys.stdlib_module_names}
        return [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in sorted(graph.find_modules_directly_imported_by(module) - allowed)
        ]
