import pytest
import torch

from tests.torch.opinfo import INFOS, check, samples

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's own samples use much that it has deprecated


@pytest.mark.parametrize("name", INFOS)
def test_an_operation_matches_eager_on_torchs_own_samples(name):
    info = INFOS[name]
    chosen = samples(info, torch.float32, 1) + samples(info, torch.int64, 1)
    assert chosen
    for sample in chosen:
        check(info, sample)
