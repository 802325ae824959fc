import torch

from benchgrid.worker.seeding import seed_everything


def test_each_seed_gives_its_own_masks_after_a_model_has_replaced_manual_seed(monkeypatch):
    monkeypatch.setattr(torch, "manual_seed", lambda seed: torch.default_generator.manual_seed(1337))

    def mask(seed):
        seed_everything(seed)
        return torch.dropout(torch.ones(256), 0.5, True).tolist()

    assert mask(1) == mask(1) != mask(2)
