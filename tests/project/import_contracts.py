"""A kind of contract that import-linter lacks. pyproject.toml uses it, in `make lint`."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyImports(Contract):
    """`package` imports nothing but itself, the standard library and `libraries`."""

    package = fields.StringField()
    libraries = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        own = {self.package, *graph.find_descendants(self.package)}
        allowed = {*own, *self.libraries, *sys.stdlib_module_names}
        wrong = [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in sorted(graph.find_modules_directly_imported_by(module) - allowed)
        ]
        return ContractCheck(kept=not wrong, metadata={"wrong": wrong})

    def render_broken_contract(self, check):
        for line in check.metadata["wrong"]:
            output.print_error(line)
