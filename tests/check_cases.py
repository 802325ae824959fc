"""Entries for the models in cases/, and what became of their cells."""


def entries_of(*models, **keys):
    return {
        name: {"factory": f"case_models.py:{name}", "batch_size": 4, "grad_in_eval": name == "forces", **keys}
        for name in models
    }


def hiding(factory, **keys):
    return {"factory": f"hiding_models.py:{factory}", **keys}


def whole(factory, step=None):
    """An entry of whole_models.py."""
    named = {"factory": factory, "step": step}
    return {key: f"whole_models.py:{name}" for key, name in named.items() if name}


def outcome(result):
    return result.row.status, result.row.accuracy
