"""Folders of integers for the GPU back ends, with what the log must say of each."""

import pytest
from integer_folders import FORMS, pack_weights, write_stored
from random_models import LLAMA, random_weights

WHOLE = "all of it is on the GPU"
PLACES = {
    "gptq": WHOLE,
    "awq-32": WHOLE,
    "mlx-4": WHOLE,
    "mlx-8": WHOLE,
    "packed": WHOLE,
    "mlx-6": "project (int6_64)",
    "gptq-ordered": "project (int4_32 with reordered inputs)",
}
each_folder = pytest.mark.parametrize(("form", "place"), PLACES.items(), ids=PLACES)


def write_integers(folder, form):
    config = LLAMA | {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 1}
    stored, _ = pack_weights(random_weights(config), FORMS[form])
    return write_stored(folder, config | FORMS[form].config, stored)
