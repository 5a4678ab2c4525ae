"""The random models of every architecture.

Each module here has VARIANTS, from a name to a Variant. It may also have REFUSALS: pairs of a variant's name
and a change to its config, whose first key the error must name. The package's own VARIANTS leaves out
those that are `brief`.
"""

import importlib
import pkgutil

ALL_VARIANTS, REFUSALS = {}, []
for found in pkgutil.iter_modules(__path__):
    module = importlib.import_module(f"{__name__}.{found.name}")
    for name, variant in module.VARIANTS.items():
        assert name not in ALL_VARIANTS, name
        variant.name = name
        ALL_VARIANTS[name] = variant
    REFUSALS += getattr(module, "REFUSALS", [])
VARIANTS = {name: variant for name, variant in ALL_VARIANTS.items() if not variant.brief}
